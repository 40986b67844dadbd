// Each codelet by itself, on every back end, against its definition.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "codelets/density/backward.hpp"
#include "codelets/density/direct.hpp"
#include "codelets/density/ellipsoids.hpp"
#include "codelets/density/factors.hpp"
#include "codelets/density/fft.hpp"
#include "codelets/density/solvent.hpp"
#include "tests/support/backends.hpp"

namespace ewald::density {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using testing::run_on;
using Values = std::vector<double>;
using Index = std::array<int, 3>;
using Factor = std::complex<double>;

/// Axis 0 runs fastest.
std::vector<Index> indices_within(const Index& lo, const Index& end) {
  std::vector<Index> all;
  for (int z = lo[2]; z < end[2]; ++z) {
    for (int y = lo[1]; y < end[1]; ++y) {
      for (int x = lo[0]; x < end[0]; ++x) all.push_back({x, y, z});
    }
  }
  return all;
}

Vec3 to_vector(const Index& i) { return {1.0 * i[0], 1.0 * i[1], 1.0 * i[2]}; }
int modulo(int i, int period) { return (i % period + period) % period; }

/// A threefold screw axis along z in hexagonal axes.
const std::vector<Operation> screw{{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, {0, 0, 0}},
                                   {{{0, -1, 0}, {1, -1, 0}, {0, 0, 1}}, {0, 0, 8}},
                                   {{{-1, 1, 0}, {-1, 0, 0}, {0, 0, 1}}, {0, 0, 16}}};

std::array<Vec3, 3> screw_images(Vec3 f) {
  return {f, Vec3{-f.y, f.x - f.y, f.z + 1.0 / 3}, Vec3{f.y - f.x, -f.x, f.z + 2.0 / 3}};
}

class DensityCodelets : public testing::BackendTest {
 protected:
  double real(double lo, double hi) { return lo + (hi - lo) * static_cast<double>(random_() >> 11) / 0x1p53; }

  /// In two slabs and two pieces.
  std::vector<std::vector<Term>> transform(const Box& box, const Values& density, int piece_rows) {
    std::vector<std::vector<Term>> planes, pieces;
    for (const Span slab : {Span{0, 3}, Span{3, box.stored[2] - 3}}) {
      run_on<FftPlanes>(GetParam(), {box, slab}, density,
                        std::vector<Term>(FftPlanes::scratch_size(box, GetParam().is_cuda())),
                        planes.emplace_back(FftPlanes::output_size(box, slab.count)));
    }
    for (const Span rows : {Span{0, piece_rows}, Span{piece_rows, box.kept(1) - piece_rows}}) {
      run_on<FftColumns>(GetParam(), {box, rows}, planes,
                         std::vector<Term>(FftColumns::scratch_size(box, GetParam().is_cuda())),
                         pieces.emplace_back(FftColumns::output_size({box, rows})));
    }
    return pieces;
  }

  std::mt19937_64 random_{1};
};
EWALD_ON_ALL_BACKENDS(DensityCodelets);

TEST_P(DensityCodelets, BothBackwardPassesAreTheSlopeOfTheDirectFactors) {
  const Mat3 axes = from_rows({6, 0, 0}, {-3, std::sqrt(27.0), 0}, {0, 0, 7});
  const Mat3 reciprocal = transposed(inverse(axes));
  const std::vector<Form> forms{{{3, 2}, {4, 15}, 0, 2}};
  const std::vector<Site> sites{{{0.1, 0.93, 0.4}, 20.0 * Mat3{} + outer({1, 2, 1}, {1, 2, 1}), 20, 0.8, 0}};
  const std::vector<Index> hkl{{1, 0, 0}, {2, 1, 3}, {0, 0, 3}, {1, 1, -2}};
  std::vector<ReflectionWeight> weights(hkl.size());
  for (ReflectionWeight& weight : weights) weight = {{real(-1, 1), real(-1, 1)}, {real(-1, 1), real(-1, 1)}};
  const DirectParams direct{reciprocal, 1};

  const auto loss = [&](const Site& site) {
    std::vector<Factor> plus(hkl.size()), minus(hkl.size());
    run_on<DirectFactors>(GetParam(), direct, std::vector{site}, forms, hkl, screw, plus, minus);
    double sum = 0;
    for (std::size_t i = 0; i < hkl.size(); ++i) {
      sum += weights[i].plus.re * plus[i].real() + weights[i].plus.im * plus[i].imag() +
             weights[i].minus.re * minus[i].real() + weights[i].minus.im * minus[i].imag();
    }
    return sum;
  };
  const auto slope = [&](Vec3 move, double occupancy, double b) {
    const auto at = [&](double step) {
      const Site& site = sites[0];
      return loss({site.fraction + step * move, site.b + step * b * Mat3{}, 20, site.occupancy + step * occupancy, 0});
    };
    return (at(1e-6) - at(-1e-6)) / 2e-6;
  };
  const Values expected{slope({1, 0, 0}, 0, 0), slope({0, 1, 0}, 0, 0), slope({0, 0, 1}, 0, 0), slope({}, 1, 0),
                        slope({}, 0, 1)};
  const auto values_of = [](const SiteGradient& g) {
    return Values{g.fraction.x, g.fraction.y, g.fraction.z, g.occupancy, g.b};
  };
  std::vector<SiteGradient> gradient(1);
  run_on<DirectGradient>(GetParam(), direct, sites, forms, hkl, screw, weights, gradient);
  EXPECT_THAT(values_of(gradient[0]), Pointwise(DoubleNear(1e-6), expected));

  const Box box = series_box({{18, 20, 24}, {}, {}, {3, 3, 3}});
  const Mat3 steps = from_rows(axes.row[0] / 18, axes.row[1] / 20, axes.row[2] / 24);
  Values coefficients(box.plane_size() * box.stored[2]);
  run_on<Spread>(GetParam(), {box, reciprocal, 1, determinant(steps), -5, false}, hkl, screw, weights, coefficients);
  gradient[0] = {};
  run_on<MapGradient>(GetParam(), {box, 11, steps, -5, 0, 100}, sites, forms, transform(box, coefficients, 11),
                      gradient);
  EXPECT_THAT(values_of(gradient[0]), Pointwise(DoubleNear(1e-4), expected));
}

TEST_P(DensityCodelets, EllipsoidsAddEveryPeriodicImageToTheStoredPoints) {
  const Box box{{21, 5, 40}, {17, 5, 38}};  // Along y they are wider than the period.
  std::vector<Ellipsoid> list;
  std::vector<std::int32_t> starts(box.period[2] + 1);
  Values expected(box.plane_size() * box.stored[2], 1.0);
  for (int i = 0; i < 700; ++i) {
    const Index cell{i * 5 % 21, i % 5, i * 40 / 700};
    const Mat3 root = from_rows({real(0.8, 1.5), real(-0.3, 0.3), 0}, {0, real(0.8, 1.5), real(-0.3, 0.3)},
                                {real(-0.3, 0.3), 0, real(0.8, 1.5)});
    const auto [x, y, z] = (transposed(root) * root).row;
    const Vec3 centre{real(0, 1), real(0, 1), real(0, 1)};
    list.push_back({{cell[0], cell[1], cell[2]},
                    {5, 5, 5},
                    {centre.x, centre.y, centre.z},
                    x.x,
                    y.y,
                    z.z,
                    x.y,
                    x.z,
                    y.z,
                    real(-1, 1),
                    6});
    ++starts[cell[2] + 1];
    for (const Index& step : indices_within({-6, -6, -6}, {8, 8, 8})) {
      const double exponent = std::pow(length(root * (to_vector(step) - centre)), 2);
      const Index u{modulo(cell[0] + step[0], 21), modulo(cell[1] + step[1], 5), modulo(cell[2] + step[2], 40)};
      if (exponent > 6 || u[0] >= box.stored[0] || u[2] >= box.stored[2]) continue;
      expected[(u[2] * 5 + u[1]) * 17 + u[0]] += list.back().height * std::exp(-exponent);
    }
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Values density(expected.size(), 1.0);
  for (const Span planes : {Span{0, 8}, Span{8, 30}}) {
    run_on<Ellipsoids>(GetParam(), {box, planes, 5}, list, starts,
                       std::span{density}.subspan(planes.first * box.plane_size(), planes.count * box.plane_size()));
  }
  EXPECT_THAT(density, Pointwise(DoubleNear(1e-13), expected));
}

TEST_P(DensityCodelets, TheFftAndTheFactorsGiveTheFourierSumOverAllImages) {
  const Mat3 reciprocal = from_rows({0.1, 0.0577350269189626, 0}, {0, 0.115470053837925, 0}, {0, 0, 0.08});
  const std::vector<Index> indices = indices_within({-2, -2, -4}, {3, 3, 5});
  for (const Box& box :
       {Box{{12, 10, 9}, {12, 10, 9}, {}, {5, 4, 4}}, Box{{15, 16, 20}, {7, 9, 8}, {11, 10, 17}, {4, 5, 6}}}) {
    const std::vector<Index> points = indices_within({}, std::to_array(box.stored));
    Values density(points.size());
    std::ranges::generate(density, [&] { return real(-1, 1); });
    const auto pieces = transform(box, density, 6);
    for (const bool is_imaginary : {false, true}) {
      std::vector<Factor> plus(indices.size(), 1), minus = plus;
      run_on<Factors>(GetParam(), {box, 6, reciprocal, 0.2, 0.5, 12, is_imaginary}, indices, screw, pieces, plus,
                      minus);
      for (std::size_t i = 0; i < indices.size(); ++i) {
        Factor sum;
        for (std::size_t p = 0; p < points.size(); ++p) {
          const auto fraction = [&](int axis) { return 1.0 * (points[p][axis] + box.shift[axis]) / box.period[axis]; };
          for (const Vec3 image : screw_images({fraction(0), fraction(1), fraction(2)})) {
            sum += density[p] * std::polar(1.0, 2 * pi * dot(to_vector(indices[i]), image));
          }
        }
        const double square = std::pow(length(to_vector(indices[i]) * reciprocal), 2);
        const Factor scale = (square > 0.2 ? 0 : 0.5 * std::exp(3 * square)) * (is_imaginary ? Factor{0, 1} : 1);
        // The terms are about 30, and single precision leaves a few parts in ten million of that.
        ASSERT_LT(std::abs(1.0 + scale * sum - plus[i]), 5e-5) << i;
        ASSERT_LT(std::abs(1.0 + scale * std::conj(sum) - minus[i]), 5e-5) << i;
      }
    }
  }
}

TEST_P(DensityCodelets, TheSolventIsWhatTheShrunkEnvelopeOfAllImagesLeaves) {
  const Box box{{18, 18, 5}, {18, 18, 5}};
  const Mat3 steps = from_rows({0.6, 0, 0}, {-0.3, 0.52, 0}, {0, 0, 0.7});
  const Mat3 dual = inverse(steps);
  const std::vector<Sphere> spheres{{{0.21, 0.04, 0.93}, 2.3}, {{0.55, 0.43, 0.1}, 1.4}};
  const std::vector<Index> points = indices_within({}, {18, 18, 5});
  const auto is_covered = [&](const Index& point) {
    for (const Sphere& sphere : spheres) {
      for (const Vec3 image : screw_images(sphere.centre)) {
        for (const Index& cell : indices_within({-2, -2, -3}, {3, 3, 3})) {
          const Vec3 f = image + to_vector(cell);
          if (length((Vec3{18 * f.x, 18 * f.y, 5 * f.z} - to_vector(point)) * steps) <= sphere.radius) return true;
        }
      }
    }
    return false;
  };
  std::vector<std::uint8_t> covered(points.size()), expected;
  Values solvent;
  for (const Index& p : points) {
    expected.push_back(is_covered(p) ? 1 : 0);
    solvent.push_back(expected.back() == 1 && is_covered({p[0] - 1, p[1] + 1, p[2] + 1}) ? 0 : 1);
  }
  run_on<Envelope>(GetParam(), {box, steps, {length(dual.column(0)), length(dual.column(1)), length(dual.column(2))}},
                   spheres, screw, covered);
  EXPECT_EQ(covered, expected);
  Values slab(3 * box.plane_size());
  run_on<Solvent>(GetParam(), {box, 2}, std::vector<Offset>{{{0, 0, 0}}, {{-1, 1, 1}}}, expected, slab);
  EXPECT_EQ(slab, Values(solvent.end() - std::ssize(slab), solvent.end()));
  EXPECT_GT(std::ranges::count(slab, 0), 100);
}

}  // namespace
}  // namespace ewald::density
