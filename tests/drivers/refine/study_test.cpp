// The studies of docs/refine.md, whose figures they print. They run on whatever workers there are.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "runtime/io/reflections/structure_factor_file.hpp"
#include "tests/drivers/refine/runs.hpp"
#include "tests/runtime/refine/errors.hpp"
#include "tests/support/engines.hpp"

namespace ewald::refine {
namespace {

using Numbers = std::vector<double>;

constexpr double outer_d_max = 2.15;
const Words fitted_model{"--mosaic-blocks", "4", "--oversample", "1"};

void run(const Words& command) {
  const testing::Outcome outcome = testing::run_driver(command + Words{"--quiet"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.err, "");
}

/// The last number under this key in stats.json.
double statistic(const Shots& shots, const std::string& key) {
  const std::string text = testing::read_text(shots / "stats.json");
  return std::stod(text.substr(text.rfind('"' + key + "\":") + key.size() + 3));
}

double sum(const Numbers& values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double dot(const Numbers& a, const Numbers& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

double r_factor(const Numbers& found, const Numbers& truth) {
  const double scale = sum(truth) / sum(found);
  double misses = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) misses += std::abs(scale * found[i] - truth[i]);
  return misses / sum(truth);
}

double correlation(const Numbers& a, const Numbers& b) {
  const auto centred = [&](const Numbers& x, const Numbers& y) { return dot(x, y) - sum(x) * sum(y) / std::ssize(x); };
  return centred(a, b) / std::sqrt(centred(a, a) * centred(b, b));
}

std::map<model::Miller, double> intensities_in(const std::string& file) {
  const io::StructureFactorList list = io::read_structure_factors(file);
  std::map<model::Miller, double> found;
  for (std::size_t i = 0; i < list.values.size(); ++i)
    found[list.indices[i]] = list.values[i] * (list.are_intensities ? 1 : list.values[i]);
  return found;
}

/// The reflections that were both merged and refined, from the weakest to the strongest.
struct Comparison {
  Comparison(const Shots& shots, double d_max) {
    const auto all_true = intensities_in(shots / "truth.mtz"), all_merged = intensities_in(shots / "merged.mtz");
    auto columns = read_columns(shots / "refined.csv");
    std::vector<std::array<double, 4>> rows;
    for (std::size_t i = 0; i < columns["h"].size(); ++i) {
      const model::Miller hkl{static_cast<int>(columns["h"][i]), static_cast<int>(columns["k"][i]),
                              static_cast<int>(columns["l"][i])};
      if (all_true.contains(hkl) && all_merged.contains(hkl) && columns["d"][i] < d_max) {
        rows.push_back({all_true.at(hkl), all_merged.at(hkl), columns["intensity"][i], columns["sigma"][i]});
      }
    }
    std::ranges::sort(rows);
    for (const auto& row : rows) {
      for (int i = 0; Numbers * column : {&truth, &merged, &refined, &sigma}) column->push_back(row.at(i++));
    }
    share_of_merged = static_cast<double>(rows.size()) / static_cast<double>(all_merged.size());
  }

  /// The r.m.s. of (refined − true) / sigma over one third of the reflections.
  double deviation(std::size_t third) const {
    double above = 0, below = 0, squares = 0;
    for (std::size_t i = 0; i < truth.size(); ++i) {
      above += refined[i] * truth[i] / (sigma[i] * sigma[i]);
      below += std::pow(truth[i] / sigma[i], 2);
    }
    const std::size_t first = truth.size() * third / 3, end = truth.size() * (third + 1) / 3;
    for (std::size_t i = first; i < end; ++i)
      squares += std::pow((refined[i] - above / below * truth[i]) / sigma[i], 2);
    return std::sqrt(squares / static_cast<double>(end - first));
  }

  Numbers truth, merged, refined, sigma;
  double share_of_merged;
};

/// The crystals are ewald-integrate's, and the reference is what was merged from the same frames.
Words amplitudes_of(const Shots& shots) {
  const io::StructureFactorList truth = io::read_structure_factors(shots / "truth.mtz");
  std::string cell;
  for (const double entry : truth.unit_cell) cell += std::to_string(entry) + " ";
  run({"ewald-integrate", shots / "frames.nxs", "--cell", cell, "--space-group", "P212121", "--no-refine-detector",
       "--d-min", "2", "--expt", shots / "indexed.expt"});
  return {"ewald-refine", "amplitudes",         "--experiment",  shots / "indexed.expt",
          "--reference",  shots / "merged.mtz", "--reflections", shots / "refined.csv"};
}

/// Prints the latest refined intensities beside the merged ones, and checks their sigmas.
void check_sigmas(const std::string& name, const Shots& shots, double lowest, double highest) {
  const Comparison all(shots, HUGE_VAL), outer(shots, outer_d_max);
  EXPECT_GT(all.share_of_merged, 0.9);
  std::printf("%s, %zu reflections:", name.c_str(), all.truth.size());
  for (const Comparison* own : {&all, &outer}) {
    std::printf(" R %.4f -> %.4f, CC %.5f -> %.5f;", r_factor(own->merged, own->truth),
                r_factor(own->refined, own->truth), correlation(own->merged, own->truth),
                correlation(own->refined, own->truth));
  }
  std::printf(" errors over sigma, by thirds");
  for (std::size_t third = 0; third < 3; ++third) {
    const double deviation = all.deviation(third);
    std::printf(" %.2f", deviation);
    EXPECT_GT(deviation, lowest);
    EXPECT_LT(deviation, highest);
  }
  std::printf("\n");
}

/// Its four blocks and one subpixel are no better than the merge's own model.
void check_sampled_model(const std::string& name, const Shots& shots, const Words& amplitudes, double max_r) {
  run(amplitudes + fitted_model);
  check_sigmas(name + ", sampled", shots, 0.8, 1.2);
  for (const double d_max : {HUGE_VAL, outer_d_max}) {
    const Comparison own(shots, d_max);
    EXPECT_LT(r_factor(own.refined, own.truth), d_max == HUGE_VAL ? max_r : 1.05 * r_factor(own.merged, own.truth));
    EXPECT_GT(correlation(own.refined, own.truth), correlation(own.merged, own.truth) - 0.002);
  }
}

class Intensities : public ::testing::TestWithParam<std::pair<int, double>> {};

TEST_P(Intensities, OfTheSampledModelAreAboutAsGoodAsMergedOnes) {
  EWALD_SKIP_UNLESS_FULL();
  const auto [frames, max_r] = GetParam();
  const Shots shots(frames, {{"detector.oversample", "1"}});
  check_sampled_model(std::to_string(frames) + " frames as fitted", shots, amplitudes_of(shots), max_r);
}

TEST_P(Intensities, OfTheGaussianModelBeatMergedOnesOnFinerFrames) {
  EWALD_SKIP_UNLESS_FULL();
  const auto [frames, max_r] = GetParam();
  const std::string name = std::to_string(frames) + " finer frames";
  const Shots shots(frames, {{"mosaic_blocks", "24"}, {"energies", "15"}, {"detector.oversample", "2"}});
  const Words amplitudes = amplitudes_of(shots);
  run(amplitudes);
  check_sigmas(name, shots, 0.8, 1.2);
  for (const double d_max : {HUGE_VAL, outer_d_max}) {
    const Comparison own(shots, d_max);
    EXPECT_LT(r_factor(own.refined, own.truth), r_factor(own.merged, own.truth));
    EXPECT_GT(correlation(own.refined, own.truth), correlation(own.merged, own.truth));
  }
  check_sampled_model(name, shots, amplitudes, max_r);
}

INSTANTIATE_TEST_SUITE_P(Study, Intensities,
                         ::testing::Values(std::pair{25, 0.103}, std::pair{50, 0.092}, std::pair{100, 0.077},
                                           std::pair{200, 0.059}));

// Peaks of 0.16 pixel, whose rocking curves are the blocks' and not Gaussian, with ten times the photons.
TEST(Study, SigmasHoldWhereTheModelsErrorOutweighsTheNoise) {
  EWALD_SKIP_UNLESS_FULL();
  const Shots shots(60, {{"mosaic_blocks", "40"},
                         {"energies", "15"},
                         {"detector.oversample", "5"},
                         {"domain_size_A", "1500"},
                         {"fluence_per_um2", "1e11"}});
  run(amplitudes_of(shots));
  check_sigmas("60 sharp and bright frames", shots, 0.8, 1.25);
}

TEST(Study, ShotsAndPanelsComeBack) {
  EWALD_SKIP_UNLESS_FULL();
  const Shots shots(100, {{"fluence_per_um2", "5e10"}});
  const Words known{"--reference", shots / "truth.mtz", "-o", shots / "out.expt"};
  run(Words{"ewald-refine", "shots", "--experiment", shots.displaced()} + known + fitted_model);
  const CrystalErrors errors = median_errors(shots / "out.expt", shots / "truth.expt");
  std::printf("shots: median errors %.4f degrees, %.4f %%\n", errors.orientation_deg, errors.cell_percent);
  EXPECT_LT(errors.orientation_deg, 0.005);
  EXPECT_LT(errors.cell_percent, 0.03);

  const model::Detector whole = *io::read_expt(shots / "truth.expt")[0].detector;
  const auto moved = std::make_shared<const model::Detector>(quartered(whole, 1));
  const std::string start = shots.changed("moved.expt", [&](model::Experiment& own, std::size_t i) {
    own.detector = moved;
    if (own.crystal) own.crystal = displaced(*own.crystal, i, 0.5);
  });
  run(Words{"ewald-refine", "geometry", "--experiment", start} + known + fitted_model);
  const double error = panel_error_pixels(*io::read_expt(shots / "out.expt")[0].detector, quartered(whole, 0));
  std::printf("geometry: the worst corner is %.3f pixels off\n", error);
  EXPECT_LT(error, 0.1);
}

TEST(Study, MoreShotsThanFitTheGpuGiveTheSameBits) {
  EWALD_SKIP_UNLESS_FULL();
  if (testing::gpu_count() == 0) GTEST_SKIP() << "no GPU here";
  const Shots shots(200, {});  // Their shoeboxes take 150 MB.
  const Words command{testing::build_path("bin/ewald-refine"),
                      "amplitudes",
                      "--experiment",
                      shots / "truth.expt",
                      "--reference",
                      shots / "merged.mtz",
                      "--max-evaluations",
                      "4",
                      "--mosaic-blocks",
                      "12",
                      "--reproducible",
                      "--gpus",
                      "1"};
  std::vector<double> sent;
  for (const std::string limit : {"4096", "64"}) {
    const testing::Outcome outcome =
        testing::run_program(Words{"env", "STARPU_LIMIT_CUDA_MEM=" + limit} + command +
                             Words{"--reflections", shots / limit, "--stats", shots / "stats.json"});
    ASSERT_THAT(outcome.err, ::testing::HasSubstr("it needs more evaluations"));
    sent.push_back(statistic(shots, "observations"));
  }
  std::printf("observations sent: %.0f MB, and in 64 MiB %.0f MB\n", sent[0] / 1e6, sent[1] / 1e6);
  EXPECT_GT(sent[1], 2 * sent[0]);
  EXPECT_TRUE(testing::read_text(shots / "64") == testing::read_text(shots / "4096"));
}

TEST(Study, MemoryHoldsTheShoeboxesAndNotTheFrames) {
  EWALD_SKIP_UNLESS_FULL();
  std::map<std::string, double> grown;
  double pixels = 0;
  for (const int frames : {40, 160}) {
    const Shots shots(frames, {});
    for (const std::string command : {"shots", "amplitudes"}) {
      const testing::Outcome outcome =
          testing::run_driver(Words{"ewald-refine", command, "--experiment", shots / "truth.expt", "--reference",
                                    shots / "truth.mtz", "--d-min", "4", "--max-evaluations", "1", "--cpus", "2",
                                    "--gpus", "0", "--stats", shots / "stats.json"} +
                              fitted_model);
      ASSERT_THAT(outcome.err, ::testing::HasSubstr("it needs more evaluations"));
      grown[command] = statistic(shots, "peak_host_bytes") - grown[command];
    }
    pixels = statistic(shots, "pixels") - pixels;
  }
  std::printf("120 more frames, of 283 MB, take %.0f MB in shots, and in amplitudes %.0f MB for %.0f pixels\n",
              grown["shots"] / 1e6, grown["amplitudes"] / 1e6, pixels);
  EXPECT_LT(grown["shots"], 20e6);
  EXPECT_LT(grown["amplitudes"], 20e6 + 60 * pixels);
}

/// The least over the eight settings of one lattice.
double tetragonal_distance_deg(const model::Crystal& a, const model::Crystal& b) {
  double least = HUGE_VAL;
  for (const Mat3& operation : b.space_group.point_group())
    least = std::fmin(least, orientation_error_deg(a, {operation * b.axes}));
  return least;
}

// Each hit's reference is merged from the three others, so none of its pixels is in it.
TEST(Study, OnThaumatinTheFreeShoeboxesImproveAndTwoStartsAgree) {
  EWALD_SKIP_UNLESS_FULL();
  EWALD_SKIP_WITHOUT("bragg/data/thaumatin");
  const testing::TemporaryFolder folder;
  const std::string data = testing::shared_path("bragg/data/thaumatin/"), own_start = folder / "integrated.expt";
  Words hits;
  for (const char* number : {"03", "10", "14", "15"}) hits.push_back(data + "thau_3_2_00" + number + ".cbf.bz2");
  run(Words{"ewald-integrate", "--experiment", data + "geometry.expt", "--d-min", "1.8", "--cell",
            "57.8,57.8,150.6,90,90,90", "--space-group", "P41212", "--expt", own_start} +
      hits);
  for (const std::string& hit : hits) {
    SCOPED_TRACE(hit);
    Words others = hits;
    std::erase(others, hit);
    run(Words{"ewald-integrate", "--experiment", own_start, "--d-min", "1.8", "-o", folder / "others.h5"} + others);
    run({"ewald-merge", folder / "others.h5", "--mtz", folder / "others.mtz"});
    std::vector<model::Crystal> ends;
    for (const std::string& start : {data + "crystals.expt", own_start}) {
      const testing::Outcome outcome = testing::run_driver(
          {"ewald-refine", "shots", hit, "--experiment", start, "--reference", folder / "others.mtz", "--free", "0.2",
           "--csv", folder / "shots.csv", "-o", folder / "refined.expt"});
      // The spots of the strongest hit have lopsided tails, which no Gaussian fits.
      EXPECT_EQ(outcome.status, hit == hits[0] ? 1 : 0) << outcome.err;
      EXPECT_THAT(testing::read_text(folder / "shots.csv"),
                  ::testing::HasSubstr(hit == hits[0] ? ",poor_fit," : ",converged,"));
      ends.push_back(io::read_expt(folder / "refined.expt").at(0).crystal.value_or(model::Crystal{}));
    }
    auto columns = read_columns(folder / "shots.csv");
    const auto of = [&](const char* name) { return columns[name].at(0); };
    const double apart = tetragonal_distance_deg(ends[0], ends[1]);
    std::printf(
        "frame %.0f: free centroids %.2f -> %.2f (all %.0f strong: %.2f -> %.2f), free chi2 %.2f -> %.2f, starts end "
        "%.3f degrees apart\n",
        of("frame"), of("free_centroid_distance_before"), of("free_centroid_distance_after"), of("strong_shoeboxes"),
        of("centroid_distance_before"), of("centroid_distance_after"), of("free_chi2_before"), of("free_chi2_after"),
        apart);
    EXPECT_LT(apart, 0.02);
    EXPECT_LT(of("free_chi2_after"), std::max(1.0, (1 + of("free_chi2_before")) / 2));
    EXPECT_LT(of("centroid_distance_after"), of("centroid_distance_before"));
    if (hit == hits[3]) continue;  // Photon noise is most of its few centroids' distance.
    EXPECT_LT(of("free_centroid_distance_after"), 0.75 * of("free_centroid_distance_before"));
  }
}

}  // namespace
}  // namespace ewald::refine
