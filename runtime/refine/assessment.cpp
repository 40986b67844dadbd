#include "runtime/refine/assessment.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/model/median.hpp"

namespace ewald::refine {
namespace {

constexpr std::size_t boxes_of_example = 8;
constexpr double rank_ratio_of_examples = 1.8;  // They are the 1st strongest, the 2nd, 3rd, 7th, 12th and so on.

/// The signal-to-noise ratio above which a box's centroid is compared. A weak shot takes the lower one, at which photon
/// noise alone puts a centroid about half a pixel off.
double min_z_for_centroids(const Shoeboxes& shoeboxes) {
  constexpr double strong_z = 10, weak_z = 5;
  constexpr std::ptrdiff_t min_strong_boxes = 20;
  const auto is_strong = [](const Box& box) { return box.signal > strong_z * box.sigma; };
  return std::ranges::count_if(shoeboxes.boxes, is_strong) >= min_strong_boxes ? strong_z : weak_z;
}

/// Between the centroids of the observed and the modelled photons. Infinite if the model leaves the box empty.
double centroid_distance(const Box& box, const BoxPixel* pixels, const double* image) {
  Vec3 observed, modelled;
  for (int y = 0; y < box.place.n_slow; ++y) {
    for (int x = 0; x < box.place.n_fast; ++x, ++pixels, ++image) {
      if (!pixels->is_trusted()) continue;
      const Vec3 place{1.0 * x, 1.0 * y, 1};
      observed = observed + (pixels->observed - pixels->background) * place;
      modelled = modelled + *image * place;
    }
  }
  return modelled.z > 1e-200 ? length(observed / observed.z - modelled / modelled.z) : HUGE_VAL;
}

/// Adds the strong boxes' distances.
FitQuality compare(ModelledBoxes& boxes, const Values& values, double min_z, std::vector<double>& distances) {
  const Shoeboxes& shoeboxes = boxes.shoeboxes();
  const Array<double> image = boxes.image(values);
  for (const Box& box : shoeboxes.boxes) {
    if (box.signal > min_z * box.sigma && boxes.shared().intensities.values()[box.row] > 0)
      distances.push_back(centroid_distance(box, &shoeboxes.pixels[box.first_pixel], &image[box.first_pixel]));
  }
  return boxes.quality(values);
}

ExampleShot example_of(SharedState& shared, std::size_t shot, const ShotFit& fit) {
  CutShot cut(shared, shot);
  if (shared.detector) cut.detector = *shared.detector;
  Shoeboxes chosen = cut.shoeboxes_at(fit.values);
  std::vector<Box> all = std::exchange(chosen.boxes, {});
  std::ranges::stable_sort(all, std::greater(), &Box::signal);
  for (double rank = 0; chosen.boxes.size() < boxes_of_example && rank < all.size();
       rank = rank_ratio_of_examples * rank + 1)
    chosen.boxes.push_back(all[static_cast<std::size_t>(rank)]);
  cut.detector.oversample = fit.oversample;
  ModelledBoxes boxes(shared, cut, chosen, [](const Box& /*unused*/) { return true; });
  const Array<double> image = boxes.image(fit.values);
  const double* modelled = image.data();
  ExampleShot example{shot};
  for (const Box& box : boxes.boxes()) {
    ExampleBox own{box.hkl, shared.problem.reference.rows()[box.row].d, box.place.n_fast, box.place.n_slow,
                   chosen.read_noise};
    for (const BoxPixel& pixel : boxes.shoeboxes().pixels_of(box)) {
      own.observed.push_back(pixel.observed);
      own.modelled.push_back(*modelled++ + pixel.background);
    }
    example.boxes.push_back(std::move(own));
  }
  return example;
}

}  // namespace

void assess(SharedState& shared, const CutShot& cut, FittedShot& shot) {
  ShotFit& fit = shot.fit;
  // Both assessments take only the reflections that the start predicts too.
  std::set<model::Miller> predicted_at_start;
  for (const Box& box : cut.shoeboxes.boxes) predicted_at_start.insert(box.hkl);
  const auto boxes_that = [&](bool are_free) {
    ModelledBoxes boxes(shared, cut, shot.shoeboxes, [&](const Box& box) {
      return box.is_free == are_free && predicted_at_start.contains(box.hkl) &&
             shared.problem.reference.rows()[box.row].is_known;
    });
    boxes.set_oversample(fit.oversample);
    return boxes;
  };
  ModelledBoxes fitted = boxes_that(false), free = boxes_that(true);
  const double min_z = min_z_for_centroids(shot.shoeboxes);
  const auto assessment_at = [&](const Values& values) {
    std::vector<double> distances;
    const FitQuality of_free = compare(free, values, min_z, distances);
    const double free_distance = model::median_of(distances);
    const FitQuality of_fitted = compare(fitted, values, min_z, distances);
    fit.strong_boxes = static_cast<int>(distances.size());
    return Assessment{of_fitted.target, of_free.target, of_fitted.chi2, of_free.chi2, model::median_of(distances),
                      free_distance};
  };
  fit.after = assessment_at(fit.values);
  fitted.model = fitted.model.with_scale_alone();
  ShotFit start{.values = fitted.model.start()};
  fit_boxes(fitted, start, shared.problem.settings.most_evaluations);
  fit.before = assessment_at(start.values);
  fit.free_boxes = static_cast<int>(free.boxes().size());
  fit.free_pixels = static_cast<int>(free.shoeboxes().pixels.size());
}

std::vector<ExampleShot> examples_of(SharedState& shared, const std::vector<ShotFit>& fits) {
  std::vector<std::size_t> shots;
  for (std::size_t shot = 0; shot < fits.size(); ++shot) {
    if (fits[shot].has_model()) shots.push_back(shot);
  }
  std::ranges::stable_sort(shots, std::greater(), [&](std::size_t shot) { return fits[shot].correlation; });
  const std::size_t count = std::min<std::size_t>(shots.size(), shared.problem.settings.example_shots);
  std::vector<ExampleShot> examples;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t shot = shots[i * (shots.size() - 1) / std::max<std::size_t>(count - 1, 1)];
    examples.push_back(example_of(shared, shot, fits[shot]));
  }
  return examples;
}

}  // namespace ewald::refine
