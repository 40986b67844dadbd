#include "runtime/workflow/refinement/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/io/reflections/merged_output.hpp"
#include "runtime/model/median.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::refine {
namespace {

/// Those of the CSV file from `chi2` on.
std::vector<double> shape_columns(const ShotFit& fit) {
  const CrystalFit& own = fit.crystal;
  std::vector<double> numbers{fit.chi2, fit.misfit, own.b_factor, own.divergence_mrad[0], own.divergence_mrad[1]};
  const Vec3 domain = model::principal_axes(own.domain_covariance).values;
  const Vec3 mosaic = model::principal_axes(own.mosaic_covariance).values;
  for (int i = 2; i >= 0; --i) numbers.push_back(1 / std::sqrt(diffraction::round_peak_precision * domain[i]));
  for (int i = 0; i < 3; ++i) numbers.push_back(std::sqrt(mosaic[i]) / degree);
  return numbers;
}

}  // namespace

void Results::refine(Engine& engine, Command command, const Problem& problem,
                     const std::vector<std::vector<int>>& groups, Ranks& ranks) {
  if (command == Command::shots) {
    outcome = refine_shots(engine, problem, ranks);
  } else if (command == Command::geometry) {
    GeometryOutcome found = refine_geometry(engine, problem, shots.common_detector(), groups, ranks);
    detector = found.detector;
    moves = found.moves;
    outcome = std::move(static_cast<Outcome&>(found));
  } else {
    AmplitudeOutcome found = refine_amplitudes(engine, problem, ranks);
    intensities = found.intensities;
    shells = found.shells;
    outcome = std::move(static_cast<Outcome&>(found));
  }
}

model::Crystal Results::crystal(std::size_t shot) const {
  const ShotFit& fit = outcome.fits[shot];
  if (!fit.has_model()) return shots.crystal(shot);
  return {fit.crystal.axes, shots.crystal(shot).space_group,
          model::Mosaic::of_spread(fit.crystal.domain_size, fit.crystal.mosaic_spread_deg)};
}

model::Verdict Results::verdict() const {
  model::Verdict found;
  const auto report = [&](Verdict verdict, model::Grade grade, std::string_view what) {
    const auto count = std::ranges::count(outcome.fits, verdict, &ShotFit::verdict);
    if (count > 0)
      found.findings.push_back({grade, fmt::format("{} of {} shots {}", count, outcome.fits.size(), what)});
  };
  if (outcome.verdict.value_or(Verdict::converged) != Verdict::converged) {
    found.fail(fmt::format("the fit over all shots has not converged: {}", explanation_of(*outcome.verdict)));
  } else {
    report(Verdict::unfinished, model::Grade::failed, "need more evaluations (unfinished)");
    report(Verdict::stuck, model::Grade::failed, "found no minimum (stuck)");
  }
  report(Verdict::strayed, model::Grade::failed, "have left their shoeboxes (strayed)");
  report(Verdict::poor_fit, model::Grade::failed, "are not fitted by their model (poor_fit)");
  report(Verdict::damaged, model::Grade::failed, "damaged; the others are refined");
  report(Verdict::no_signal, model::Grade::doubtful, "show no signal, and keep their start (no_signal)");
  report(Verdict::too_few_boxes, model::Grade::doubtful,
         "have too few shoeboxes, and keep their start (too_few_boxes)");
  return found;
}

std::vector<Figure> figures_of(const Results& results) {
  const Outcome& outcome = results.outcome;
  std::vector<Figure> figures;
  const auto add = [&](const std::string& key, const std::string& label, double value) {
    if (std::isfinite(value)) figures.push_back({key, label, value});
  };
  const auto over_shots = [&](const auto& of_fit) {
    std::vector<double> values;
    for (const ShotFit& fit : outcome.fits) {
      if (const double value = std::invoke(of_fit, fit); fit.has_model() && !std::isnan(value)) values.push_back(value);
    }
    return values;
  };
  const auto median = [&](const auto& of_fit) { return model::median_of(over_shots(of_fit)); };
  const auto sum = [&](const auto& of_fit) {
    const std::vector<double> values = over_shots(of_fit);
    return values.empty() ? NAN : std::accumulate(values.begin(), values.end(), 0.0);
  };
  add("shots", "Shots", outcome.fits.size());
  add("converged", "Converged", std::ranges::count(outcome.fits, Verdict::converged, &ShotFit::verdict));
  if (const double count = sum(&ShotFit::is_reindexed); count > 0)
    add("reindexed", "Reindexed by the reference", count);
  add("shoeboxes", "Shoeboxes in the fit", sum(&ShotFit::boxes));
  add("pixels", "Their pixels", sum(&ShotFit::pixels));
  add("evaluations", "Evaluations of a shot's likelihood and gradient", outcome.evaluations);
  add("turn_deg", "Median turn from the start (°)", median([](const ShotFit& fit) { return fit.crystal.turn_deg; }));
  add("domain_size_A", "Median domain size (Å)", median([](const ShotFit& fit) { return fit.crystal.domain_size; }));
  add("mosaic_spread_deg", "Median mosaic spread (°)",
      median([](const ShotFit& fit) { return fit.crystal.mosaic_spread_deg; }));
  add("bandwidth", "Median bandwidth", median([](const ShotFit& fit) { return fit.crystal.bandwidth; }));
  if (!results.settings.is_sampled())
    add("b_factor_A2", "Median B factor over the reference's (Å²)",
        median([](const ShotFit& fit) { return fit.crystal.b_factor; }));
  add("chi2", "Median reduced χ² of all shoeboxes in the fit", median(&ShotFit::chi2));
  add("misfit", "Median misfit of the strongest spots", median(&ShotFit::misfit));
  add("read_noise_photons", "Median read noise (photons)", median(&ShotFit::read_noise));
  const auto add_pair = [&](const std::string& key, const std::string& label, double Assessment::*of,
                            const auto& over) {
    add(key + "_before", label + ", before", over([of](const ShotFit& fit) { return fit.before.*of; }));
    add(key + "_after", label + ", after", over([of](const ShotFit& fit) { return fit.after.*of; }));
  };
  add_pair("target", "Negative log-likelihood", &Assessment::target, sum);
  add_pair("free_target", "The same of the free shoeboxes", &Assessment::free_target, sum);
  add_pair("chi2", "Median reduced χ²", &Assessment::chi2, median);
  add_pair("free_chi2", "The same of the free shoeboxes", &Assessment::free_chi2, median);
  add_pair("centroid_distance", "Median distance of centroids (pixels)", &Assessment::centroid_distance, median);
  add_pair("free_centroid_distance", "The same in the free shoeboxes", &Assessment::free_centroid_distance, median);
  if (!outcome.targets.empty()) {
    add("target_before", "Negative log-likelihood of the joint fit, before", outcome.targets.front());
    add("target_after", "Negative log-likelihood of the joint fit, after", outcome.targets.back());
    add("joint_converged", "Whether that converged", outcome.verdict == Verdict::converged ? 1 : 0);
  }
  if (!results.intensities.empty()) add("reflections", "Refined intensities", results.intensities.size());
  return figures;
}

std::string format_figure(double value) {
  return value == std::rint(value) || std::abs(value) >= 1e4 ? fmt::format("{:.0f}", value)
                                                             : fmt::format("{:.4g}", value);
}

std::vector<model::Experiment> experiments_of(const Results& results) {
  const auto moved = results.detector ? std::make_shared<const model::Detector>(*results.detector) : nullptr;
  std::vector<model::Experiment> experiments;
  for (std::size_t shot = 0; shot < results.shots.size(); ++shot) {
    const model::Experiment& given = results.shots.experiment(shot);
    const model::ImageName image = results.shots.frame_name(shot).image;
    experiments.push_back({.beam = given.beam,
                           .detector = moved ? moved : given.detector,
                           .crystal = results.crystal(shot),
                           .identifier = given.identifier,
                           .images = given.images});
    if (!image.file.empty()) experiments.back().images = {{std::filesystem::absolute(image.file), image.index}};
    const ShotFit& fit = results.outcome.fits[shot];
    experiments.back().spot_model = fit.has_model() ? spot_model_of(fit, results.settings) : given.spot_model;
  }
  return experiments;
}

std::string format_experiments(const Results& results) { return io::format_expt(experiments_of(results)); }

std::string format_shots_csv(const Results& results) {
  std::string text =
      "frame,crystal,verdict,evaluations,shoeboxes,free_shoeboxes,strong_shoeboxes,pixels,free_pixels,oversample,"
      "reindexed,read_noise,correlation,scale,turn_deg,a,b,c,alpha,beta,gamma,domain_size_A,mosaic_spread_deg,"
      "bandwidth,"
      "target_before,target_after,free_target_before,free_target_after,centroid_distance_before,"
      "centroid_distance_after,free_centroid_distance_before,free_centroid_distance_after,"
      "chi2_before,chi2_after,free_chi2_before,free_chi2_after,chi2,misfit,b_factor_A2,divergence_h_mrad,"
      "divergence_v_mrad,domain_min_A,domain_mid_A,domain_max_A,mosaic_min_deg,mosaic_mid_deg,mosaic_max_deg\n";
  for (std::size_t shot = 0; shot < results.shots.size(); ++shot) {
    const ShotFit& fit = results.outcome.fits[shot];
    const CrystalFit& own = fit.crystal;
    const model::UnitCell cell = results.crystal(shot).cell();
    std::vector<double> numbers{own.scale,    own.turn_deg, cell.a,     cell.b,          cell.c,
                                cell.alpha,   cell.beta,    cell.gamma, own.domain_size, own.mosaic_spread_deg,
                                own.bandwidth};
    if (!fit.has_model()) std::ranges::fill(numbers, NAN);
    for (double Assessment::*of : {&Assessment::target, &Assessment::free_target, &Assessment::centroid_distance,
                                   &Assessment::free_centroid_distance, &Assessment::chi2, &Assessment::free_chi2}) {
      numbers.insert(numbers.end(), {fit.before.*of, fit.after.*of});
    }
    for (const double number : shape_columns(fit)) numbers.push_back(fit.has_model() ? number : NAN);
    text += fmt::format("{},{},{},{},{},{},{},{},{},{},{:d},{:.4f},{:.4f},{:.9g}\n",
                        results.shots.frame_name(shot).number, results.shots.crystal_number(shot), name_of(fit.verdict),
                        fit.evaluations, fit.boxes, fit.free_boxes, fit.strong_boxes, fit.pixels, fit.free_pixels,
                        fit.oversample, fit.is_reindexed, fit.read_noise, fit.correlation, fmt::join(numbers, ","));
  }
  return text;
}

std::string format_intensities_mtz(const Results& results) {
  std::vector<bragg::MergedReflection> reflections;
  for (const RefinedIntensity& own : results.intensities) {
    const Reference::Row& row = results.reference.rows()[own.row];
    reflections.push_back({{.intensity = own.intensity, .sigma = own.sigma}, row.hkl, row.is_mate, row.d});
  }
  std::vector<model::Crystal> crystals;
  std::vector<double> wavelengths;
  for (std::size_t shot = 0; shot < results.shots.size(); ++shot) {
    if (!results.outcome.fits[shot].has_model()) continue;
    crystals.push_back(results.crystal(shot));
    wavelengths.push_back(results.shots.experiment(shot).beam.wavelength);
  }
  const Reference::Options& given = results.reference.options();
  return io::format_mtz(
      reflections,
      {.cell = median_cell(crystals), .space_group = given.space_group, .anomalous = given.keeps_mates_apart},
      model::median_of(wavelengths), "ewald-refine");
}

std::string format_intensities_csv(const Results& results) {
  std::string text = "h,k,l,d,intensity,sigma,hessian_sigma,shots,reference\n";
  for (const RefinedIntensity& own : results.intensities) {
    const Reference::Row& row = results.reference.rows()[own.row];
    const int sign = row.is_mate ? -1 : 1;
    text += fmt::format("{},{},{},{:.4f},{},{:.6g},{:.6g},{},{:.7g}\n", sign * row.hkl[0], sign * row.hkl[1],
                        sign * row.hkl[2], row.d, own.intensity, own.sigma, own.hessian_sigma, own.shots,
                        row.is_known ? row.intensity : NAN);
  }
  return text;
}

}  // namespace ewald::refine
