// From a shot's frame to its shoeboxes and its starting model.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/engine/input.hpp"
#include "runtime/refine/refine.hpp"
#include "runtime/refine/shoeboxes.hpp"

namespace ewald::refine {

/// A shot with fewer is not refined.
inline constexpr std::size_t min_boxes = 10;
inline constexpr int max_oversample = 4;  // That the sampled model chooses by itself.

/// What the shots of a refinement share.
struct SharedState {
  SharedState(Engine& engine, const Problem& problem);

  Engine& engine;
  const Problem& problem;
  bragg::Integrator decoder;
  diffraction::Simulator simulator;
  diffraction::StructureFactors table;            // For the sampled model. Its scale factors are these intensities.
  Input<double> intensities;                      // For each row of the reference.
  Buffer<SpotVector> scratch;                     // Only GPUs need it.
  bragg::MergeSettings indexing;                  // The reference, as the resolver of indexing ambiguities takes it.
  std::optional<diffraction::Detector> detector;  // In the place of each shot's own.
};

/// A shot as it comes from its frame, in the reference's indexing and with a first scale. Throws InputError.
class CutShot {
 public:
  CutShot(SharedState& shared, std::size_t shot) : CutShot(shared, shot, read_shot(shared, shot)) {}

  /// Those that these values predict, or the first ones if that leaves too few. The sampled model, whose pixels go to a
  /// device once, always keeps the first.
  Shoeboxes shoeboxes_at(const Values& values);

  std::size_t shot;
  ShotModel model;
  diffraction::Detector detector;
  Shoeboxes shoeboxes;  // Of the start.
  bool is_reindexed = false;

 private:
  CutShot(SharedState& shared, std::size_t shot, ShotFrame input);
  static ShotFrame read_shot(SharedState& shared, std::size_t shot);
  Shoeboxes cut(const Values& values);
  void look_up_rows(Shoeboxes& own) const;

  SharedState* shared_;
  std::optional<FrameCutter> cutter_;
  std::vector<Peak> other_crystals_;
};

/// The observed photons of boxes against the expected.
struct Agreement {
  double correlation;  // Of their roots.
  double scale;
};

/// Of the boxes in the fit that the reference knows. Neither a few strong reflections nor hot pixels decide it.
Agreement agreement_of(const Reference& reference, const Peaks& peaks, std::span<const Box> boxes);

}  // namespace ewald::refine
