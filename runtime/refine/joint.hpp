// A fit of parameters that all shots share, together with each shot's own. The first rank runs the optimiser, and adds
// the shots' terms in the order of the shots, so the sums depend neither on the schedule nor on the number of ranks.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/refine/information.hpp"
#include "runtime/refine/own_fit.hpp"
#include "runtime/refine/records.hpp"

namespace ewald::refine {

/// The panels or the intensities.
class SharedPart {
 public:
  virtual ~SharedPart() = default;

  virtual std::vector<double> start() const = 0;
  /// Makes the shots use these values.
  virtual void apply(std::span<const double> values) = 0;
  /// Returns the restraints' target, and turns the sums of the shots' terms into the slopes.
  virtual double restrain(std::span<const double> values, std::span<double> slopes) const = 0;
  /// The information of the restraints, in the shape of Information::shared.
  virtual std::vector<double> prior() const = 0;

  virtual Wanted wanted() const = 0;
  /// These two are called for one shot, on any thread. Terms are pairs of a place and a number to add there.
  virtual void add_slopes(const ShotLikelihood& likelihood, Record& terms) const = 0;
  virtual Information::Shot inform(const ModelledBoxes& boxes, const Values& values, Record& terms) const = 0;
};

/// Every rank calls every function.
class JointFit {
 public:
  /// Cuts each shot's boxes, which stay in memory, and takes a few steps with each shot by itself. If the panels may be
  /// far off, the sampled model keeps only the scale from those.
  JointFit(SharedState& common, Ranks& ranks, bool trusts_panels);

  using Work = std::function<Record(ModelledBoxes&, const Values&)>;
  using Take = std::function<void(std::size_t shot, const Record&)>;
  /// Visits the shots that have a model, at their latest values. Before `run`, those are from their own fits.
  void visit(const Work& work, const Take& take);

  /// Returns the shared values, which are also applied.
  std::vector<double> run(SharedPart& shared);
  /// On the first rank, fills in what every outcome has.
  void finish(Outcome& outcome);

 private:
  enum class Pass : std::uint8_t { end, target, begin_round };

  Pass follow(SharedPart& shared, Pass pass, std::span<const double> point, const Take& take);
  double target(SharedPart& shared, std::span<const double> point, std::span<double> slopes);
  Information begin_round(SharedPart& shared, std::span<const double> point);

  SharedState& common_;
  Ranks& ranks_;
  std::vector<std::unique_ptr<ModelledBoxes>> shots_;  // Null for another rank's shot, or one without a model.
  Checkpoint state_;
  Record point_;  // It ends with the shots' values.
  Outcome outcome_;
};

/// Adds pairs of a place and a number.
void add_terms(std::span<const double> terms, std::span<double> sums);

}  // namespace ewald::refine
