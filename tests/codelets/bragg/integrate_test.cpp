#include <cmath>

#include "codelets/bragg/integrate/integrate.hpp"
#include "tests/codelets/bragg/batches.hpp"

namespace ewald::bragg {
namespace {

class IntegrateTest : public ewald::testing::BackendTest {
 protected:
  std::vector<Measurement> integrate(const reference::Setup& setup, const std::vector<Image>& images,
                                     const std::vector<Reflection>& reflections, const reference::Method& method,
                                     float fixed_variance = 0) {
    const ImageShape shape = shape_of(setup.detector);
    const std::vector<PanelGeometry> panels = to_geometry(setup.detector, setup.beam);
    const int frames = static_cast<int>(images.size()), count = static_cast<int>(reflections.size());
    const Integrate::Params params{shape,         frames,         count,
                                   method.mode,   method.overlap, method.radial ? count_radial_bins(panels) : 0,
                                   fixed_variance};
    std::vector<Reflection> all;
    for (int i = 0; i < frames; ++i) all.insert(all.end(), reflections.begin(), reflections.end());
    std::vector<Measurement> measurements(all.size());
    run_on<Integrate>(GetParam(), params, batch_of(shape, images), panels,
                      std::vector<FrameState>(frames, {.radii = method.radii, .reflections = count}), all,
                      scratch_for<Integrate>(params), measurements);
    return measurements;
  }

  void expect_reference(const reference::Method& method, std::size_t frames) {
    const Scene& scene = Scene::get();
    const std::vector<Image> images(scene.images.begin(), scene.images.begin() + frames);
    const std::vector<Measurement> measured = integrate(scene.setup, images, scene.reflections, method);
    const auto agree = [](float a, float b, double limit) {
      return std::isnan(b) ? std::isnan(a) : std::abs(a - b) <= 1e-4 * std::abs(b) + limit;
    };
    auto own = measured.begin();
    for (const Image& image : images) {
      int fitted = 0;
      for (const Measurement& m : reference::integrate(scene.setup, image, scene.reflections, method)) {
        SCOPED_TRACE(own - measured.begin());
        ASSERT_EQ(own->is_strong, m.is_strong);
        ASSERT_PRED3(agree, own->i_sum, m.i_sum, 1e-3 * m.sigma_sum);
        ASSERT_PRED3(agree, own->i_prf, m.i_prf, 1e-3 * m.sigma_prf);
        for (const auto part :
             {&Measurement::sigma_sum, &Measurement::sigma_prf, &Measurement::var_bkg_sum, &Measurement::var_bkg_prf,
              &Measurement::background, &Measurement::shift_x, &Measurement::shift_y}) {
          ASSERT_PRED3(agree, (*own).*part, m.*part, 1e-5);
        }
        fitted += std::isnan(m.i_prf) ? 0 : 1;
        ++own;
      }
      EXPECT_GT(fitted, 100);
    }
  }
};

TEST_P(IntegrateTest, BoxSumsMatchTheReference) { expect_reference({{3, 4.5, 9}, Mode::boxsum}, 3); }
TEST_P(IntegrateTest, GaussianFitsMatchTheReference) { expect_reference({{4.5, 6.5, 11.5}, Mode::gaussian}, 3); }
TEST_P(IntegrateTest, EmpiricalFitsWithOwnersMatchTheReference) {
  expect_reference({{4.2F, 5, 12}, Mode::empirical, true}, 2);
}
TEST_P(IntegrateTest, RadialCorrectionMatchesTheReference) {
  expect_reference({{4, 6, 30}, Mode::gaussian, true, true}, 1);
}

TEST_P(IntegrateTest, AddedSpotsComeBackUnbiasedWithHonestSigmas) {
  Random random(3);
  const reference::Setup setup = synthetic::flat_setup(800, 800, 100);
  std::vector<Reflection> centres;
  std::vector<double> truth;
  for (int i = 0; i < 1600; ++i) {
    std::uniform_real_distribution place(9.0, 11.0);
    centres.push_back({i % 40 * 20 + place(random), (i - i % 40) / 2.0 + place(random), 2 + i * 1e-3});
    truth.push_back(i % 4 == 0 ? 3000 : 20 * (i % 4 - 1));
  }
  const Image image = synthetic::render(random, setup, centres, truth, 2, std::sqrt(2.0));
  for (const float fixed_variance : {0.0F, 2.0F}) {
    const std::vector<Measurement> measured = integrate(setup, {image}, centres, {{6, 7, 10}}, fixed_variance);
    double squared_errors[2] = {};
    for (const bool is_fit : {false, true}) {
      double mean = 0, squares = 0;
      for (std::size_t i = 0; i < truth.size(); ++i) {
        const double error = (is_fit ? measured[i].i_prf : measured[i].i_sum) - truth[i],
                     z = error / (is_fit ? measured[i].sigma_prf : measured[i].sigma_sum);
        mean += z / 1600;
        squares += z * z / 1600;
        squared_errors[is_fit ? 1 : 0] += truth[i] < 100 ? error * error : 0;
      }
      EXPECT_NEAR(mean, 0,
                  0.12);  // Its standard error is 0.025, and a sigma that follows the value shifts it by -0.05.
      EXPECT_NEAR(std::sqrt(squares - mean * mean), 1, 0.06);
    }
    EXPECT_LT(squared_errors[1], 0.4 * squared_errors[0]);
  }
}

TEST_P(IntegrateTest, BackgroundsAreThoseUnderTheDiscOnASolventRing) {
  Random random(5);
  const reference::Setup setup = synthetic::flat_setup(500, 500, 100);
  const PanelGeometry panel = to_geometry(setup.detector, setup.beam)[0];
  const auto radius_at = [&](double x, double y) { return std::hypot(x - panel.beam_x, y - panel.beam_y); };
  for (const bool has_shadow : {false, true}) {
    // Polarisation changes the level around the ring, and the shadow's edge runs along it.
    const auto level_at = [&](double x, double y) {
      const double r = radius_at(x, y), ring = 100 + 200 * std::exp(-std::pow((r - 140) / 25, 2) / 2);
      const bool is_shaded = has_shadow && x > panel.beam_x + 150 && std::abs(y - panel.beam_y) < 30;
      return is_shaded ? 0.1 : ring * (1 - 0.2 * std::pow((x - panel.beam_x) / 250, 2));
    };
    Image image(std::size_t{500} * 500);
    for (int y = 0; y < 500; ++y) {
      for (int x = 0; x < 500; ++x) image[500 * y + x] = std::poisson_distribution(level_at(x + 0.5, y + 0.5))(random);
    }
    // They end on the ring's flank, where the guards then lie on the inner side only.
    std::vector<Reflection> centres;
    std::uniform_real_distribution jitter(-2.0, 2.0);
    for (int y = 10; y < 490; y += 13) {
      for (int x = 10; x < 490; x += 13) {
        if (radius_at(x, y) < 170) centres.push_back({x + jitter(random), y + jitter(random), 2});
      }
    }
    const std::vector<Measurement> measured = integrate(setup, {image}, centres, {{4, 6, 11}, Mode::boxsum});
    for (const double ring : {100, 140, 165}) {
      double count = 0, bias = 0, squares = 0;
      for (std::size_t i = 0; i < centres.size(); ++i) {
        const Reflection& r = centres[i];
        const bool is_near_shadow = r.x > panel.beam_x + 135 && std::abs(r.y - panel.beam_y) < 45;
        if (is_near_shadow || std::abs(radius_at(r.x, r.y) - ring) > 10) continue;
        count += 1;
        bias += measured[i].background / level_at(r.x, r.y) - 1;
        squares += std::pow(measured[i].i_sum / measured[i].sigma_sum, 2);
      }
      EXPECT_NEAR(bias / count, 0, 0.006) << ring << has_shadow;               // Uncorrected, up to 4 %.
      EXPECT_NEAR(std::sqrt(squares / count), 1, 0.25) << ring << has_shadow;  // Uncorrected, up to 4.
    }
  }
}

TEST_P(IntegrateTest, SigmasIncludeReadNoise) {
  Random random(4);
  reference::Setup setup = synthetic::flat_setup(800, 800, 100);
  setup.detector.panels[0].trusted_min = -1000;
  std::vector<Reflection> centres;
  std::vector<double> truth;
  for (int i = 0; i < 1600; ++i) {
    centres.push_back({i % 40 * 20 + 10.3, (i - i % 40) / 2.0 + 9.8, 2 + i * 1e-3});
    truth.push_back(i % 4 == 0 ? 3000 : 20 * (i % 4 - 1));
  }
  Image image = synthetic::render(random, setup, centres, truth, 0.5);
  std::normal_distribution<float> noise(0, 3);
  for (std::int32_t& v : image) v += static_cast<std::int32_t>(std::lround(noise(random)));
  const std::vector<Measurement> measured = integrate(setup, {image}, centres, {{5, 6, 10}});
  for (const bool is_fit : {false, true}) {
    double mean = 0, squares = 0;
    for (std::size_t i = 0; i < truth.size(); ++i) {
      const Measurement& m = measured[i];
      const double z = is_fit ? (m.i_prf - truth[i]) / m.sigma_prf : (m.i_sum - truth[i]) / m.sigma_sum;
      mean += z / 1600;
      squares += z * z / 1600;
    }
    EXPECT_NEAR(mean, 0, 0.12);
    EXPECT_NEAR(std::sqrt(squares - mean * mean), 1, 0.06);  // Counting alone would give 4.
  }
}
EWALD_ON_ALL_BACKENDS(IntegrateTest);

}  // namespace
}  // namespace ewald::bragg
