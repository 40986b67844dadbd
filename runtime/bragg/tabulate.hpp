// From the results of frames and sweeps to a Dataset.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/model/dataset.hpp"

namespace ewald::bragg {

/// Collects the spots of frames, with an entry for each frame.
class SpotCollector {
 public:
  /// Each still becomes an experiment. One that cannot be read has neither that nor an entry.
  SpotCollector() = default;
  /// For the frames of this sweep. If it has no detector, the first sound frame gives it one, and its beam.
  explicit SpotCollector(model::Experiment sweep) : experiments_{std::move(sweep)}, is_sweep_(true) {}

  void add(std::int64_t frame, const FrameResult& result);
  /// With the columns panel, x, y, intensity and pixels, and z for a sweep.
  model::Dataset dataset(Engine& engine) const;

 private:
  std::vector<model::Experiment> experiments_;
  bool is_sweep_ = false;
  std::vector<model::ReflectionTable::Crystal> entries_;
  std::vector<Spot> spots_;
};

/// A table with these entries, and a row for each spot.
model::ReflectionTable table_of(Engine& engine, std::vector<model::ReflectionTable::Crystal> entries,
                                std::span<const Spot> spots);
/// The rows from `first` on of a table of spots. Throws InputError if it lacks a column.
std::vector<Spot> spots_of(const model::ReflectionTable& table, std::size_t first, std::size_t count);

/// Collects integrated reflections: of stills or of sweeps, not both. It keeps what a file of observations keeps, in
/// the same order and precision, so that the two merge alike.
class ReflectionCollector {
 public:
  struct Row {
    model::Hkl hkl;
    std::int16_t panel;
    float x, y, i_prf, sigma_prf, i_sum, sigma_sum, background, rlp, partiality;
    float angle;                           // A still's dpsi, or a sweep's phi.
    float z = 0, flux = 1, fit_share = 1;  // Of sweeps.
  };

  /// Each crystal becomes an experiment and an entry. With `keeps`, only the reflections that it accepts are rows.
  void add(std::int64_t frame, const FrameResult& result, const std::function<bool(model::Hkl)>& keeps = {});
  /// One experiment, and an entry for each frame on which a reflection peaks. Nothing if it has no crystal.
  void add(const SweepResult& sweep);
  /// Takes over what another has collected of later frames, without copying its rows.
  void append(ReflectionCollector later);

  const std::vector<model::Experiment>& experiments() const { return experiments_; }
  const std::vector<model::ReflectionTable::Crystal>& entries() const { return entries_; }
  /// The rows in their order, in blocks of any size.
  const std::vector<std::vector<Row>>& blocks() const { return blocks_; }
  std::size_t size() const { return size_; }

  /// These two wait.
  model::ReflectionTable table(Engine& engine) const;
  model::Dataset dataset(Engine& engine) const { return {experiments_, table(engine)}; }

 private:
  std::vector<model::Experiment> experiments_;
  std::vector<model::ReflectionTable::Crystal> entries_;
  std::vector<std::vector<Row>> blocks_;
  std::size_t size_ = 0;
};

}  // namespace ewald::bragg
