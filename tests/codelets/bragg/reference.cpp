#include "tests/codelets/bragg/reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace ewald::bragg::reference {
namespace {

bool is_counted(std::int32_t v) { return v != INT32_MIN && v != INT32_MAX; }

bool hit(const model::Panel& panel, Vec3 ray, double& x, double& y) {
  const double reach = dot(panel.origin, panel.normal()) / dot(ray, panel.normal());
  Vec3 point = reach * ray - panel.origin;
  if (panel.parallax) {
    const double c = std::abs(dot(ray, panel.normal())), t = panel.thickness;
    point = point + (1 / panel.mu - (t / c + 1 / panel.mu) * std::exp(-panel.mu * t / c)) * ray;
  }
  x = dot(point, panel.fast) / panel.pixel_fast;
  y = dot(point, panel.slow) / panel.pixel_slow;
  return reach > 0 && x >= 0 && y >= 0 && x < panel.width && y < panel.height;
}

/// Whether the indices are whole numbers in the primitive cell too.
bool is_on_lattice(const model::SpaceGroup& group, Vec3 hkl) {
  const Vec3 primitive = group.to_primitive() * hkl;
  return length(primitive - rounded(primitive)) < 1e-6;
}

int poisson_limit(double mean) {
  double below = 0;
  int t = 0;
  for (; 1 - below > 1e-4; ++t) below += std::exp(t * std::log(mean) - mean - std::lgamma(t + 1.0));
  return t;
}

struct Ring {
  std::vector<double> values;
  double mean = 0, threshold = INT32_MAX;

  void settle() {
    double cut = INFINITY, deviation = 0;
    for (int pass = 0; pass < 3; ++pass) {
      double count = 0, sum = 0, squares = 0;
      for (const double v : values) {
        count += v <= cut ? 1 : 0;
        sum += v <= cut ? v : 0;
      }
      mean = count > 0 ? sum / count : 0;
      for (const double v : values) squares += v <= cut ? (v - mean) * (v - mean) : 0;
      deviation = std::sqrt(squares / count);
      cut = mean + 3 * deviation + 2;
    }
    if (values.size() >= 40)
      threshold = std::max<double>(poisson_limit(std::max(mean, 0.01)), std::ceil(mean + 3.719 * deviation));
  }
};

}  // namespace

std::vector<Reflection> predict(const Setup& setup, const model::Crystal& crystal, double d_min) {
  const model::Beam& beam = setup.beam;
  const Mat3 a = crystal.reciprocal();
  const model::Mosaic mosaic = crystal.mosaic.value_or(model::Mosaic{});
  const auto limit = [&](int i) { return static_cast<int>(length(crystal.axes.row[i]) / d_min); };
  std::vector<Reflection> list;
  for (int h = -limit(0); h <= limit(0); ++h) {
    for (int k = -limit(1); k <= limit(1); ++k) {
      for (int l = -limit(2); l <= limit(2); ++l) {
        const Vec3 q = a * Vec3{1.0 * h, 1.0 * k, 1.0 * l}, e = beam.direction, qp = q - dot(q, e) * e;
        if (length(q) * d_min > 1 || length(qp) < 1e-9) continue;
        const double za = -beam.wavelength * dot(q, q) / 2, zp = std::sqrt(dot(q, q) - za * za);
        const double dpsi = std::atan2(za, zp) - std::atan2(dot(q, e), length(qp));
        const double sigma = mosaic.sigma0 + mosaic.eta * length(q);
        const double z = dpsi * length(q) / sigma;
        if (!(std::abs(z) <= 3) || !is_on_lattice(crystal.space_group, {1.0 * h, 1.0 * k, 1.0 * l})) continue;
        const Vec3 u = unit(beam.s0() + za * e + zp * unit(qp)), np = beam.polarization_normal;
        Reflection r{0,
                     0,
                     1 / length(q),
                     static_cast<float>(dpsi),
                     static_cast<float>(std::exp(-z * z / 2)),
                     1,
                     static_cast<std::int16_t>(h),
                     static_cast<std::int16_t>(k),
                     static_cast<std::int16_t>(l)};
        for (const model::Panel& panel : setup.detector.panels) {
          if (hit(panel, u, r.x, r.y)) {
            const double f = beam.polarization_fraction,
                         path = panel.mu * panel.thickness / std::abs(dot(u, panel.normal()));
            const double polarization = 1 - f * std::pow(dot(u, cross(np, e)), 2) - (1 - f) * std::pow(dot(u, np), 2);
            r.rlp = static_cast<float>(1 / polarization / (path > 0 ? 1 - std::exp(-path) : 1));
            list.push_back(r);
            break;
          }
          ++r.panel;
        }
      }
    }
  }
  return list;
}

std::vector<Spot> find_spots(const Setup& setup, const Image& image) {
  const std::vector<model::Panel>& panels = setup.detector.panels;
  const int width = setup.detector.image_width();
  std::map<int, Ring> rings;
  std::vector<const Ring*> ring_of(image.size());
  std::vector<int> panel_of(image.size(), -1);
  for (std::size_t p = 0; p < panels.size(); ++p) {
    for (int i = 0; i < panels[p].width * panels[p].height; ++i) {
      const int x = i % panels[p].width, y = i / panels[p].width,
                at = (y + panels[p].image_y) * width + x + panels[p].image_x;
      const double angle = std::acos(dot(unit(panels[p].position(x + 0.5, y + 0.5)), setup.beam.direction));
      Ring& ring = rings[static_cast<int>(angle / (4 * panels[0].pixel_fast / panels[0].distance()))];
      if (is_counted(image[at])) ring.values.push_back(image[at]);
      ring_of[at] = &ring;
      panel_of[at] = static_cast<int>(p);
    }
  }
  for (auto& [index, ring] : rings) ring.settle();

  std::vector<Spot> spots;
  const auto take = [&](int at, int panel) {
    if (panel_of[at] != panel || image[at] < ring_of[at]->threshold) return false;
    panel_of[at] = -1;
    return true;
  };
  for (int first = 0; first < std::ssize(image); ++first) {
    const int panel = panel_of[first];
    if (panel < 0 || !take(first, panel)) continue;
    std::vector<int> group{first};
    double sum = 0, x = 0, y = 0;
    for (std::size_t i = 0; i < group.size(); ++i) {
      const int column = group[i] % width, row = group[i] / width;
      const double weight = is_counted(image[group[i]]) ? image[group[i]] - ring_of[group[i]]->mean : 0;
      sum += weight;
      x += weight * (column + 0.5);
      y += weight * (row + 0.5);
      for (int n = 0; n < 9; ++n) {
        const int other = column + n % 3 - 1, at = (row + n / 3 - 1) * width + other;
        if (other >= 0 && other < width && at >= 0 && at < std::ssize(image) && take(at, panel)) group.push_back(at);
      }
    }
    if (group.size() < 3 || group.size() > 1000 || sum == 0) continue;
    spots.push_back({x / sum - panels[panel].image_x, y / sum - panels[panel].image_y, static_cast<float>(sum),
                     static_cast<std::int16_t>(group.size()), static_cast<std::int16_t>(panel)});
  }
  return spots;
}

Radii radii_for(const std::vector<Spot>& spots) {
  if (spots.size() < 10) return {4, 6, 10};
  std::vector<Spot> sorted = spots;
  std::sort(sorted.begin(), sorted.end(), [](const Spot& a, const Spot& b) { return a.pixels < b.pixels; });
  const Spot& large = sorted[9 * spots.size() / 10];
  float r1 = 3;
  while (r1 < 12 && r1 < 2 + 1.2 * std::sqrt(large.pixels / pi)) r1 += 0.5F;
  return {r1, r1 + 2, r1 + 7};
}

template <class Real>
std::vector<double> normalize_flux(const std::vector<std::uint32_t>& starts, const std::vector<Real>& backgrounds,
                                   std::vector<Real>& rlp) {
  std::vector<double> flux(starts.size() - 1);
  double total = 0, positive = 0;
  for (std::size_t f = 0; f < flux.size(); ++f) {
    double count = 0;
    for (std::size_t i = starts[f]; i < starts[f + 1]; ++i) {
      if (std::isfinite(backgrounds[i])) {
        flux[f] += backgrounds[i];
        ++count;
      }
    }
    flux[f] /= count;
    if (flux[f] > 0) {
      total += flux[f];
      ++positive;
    }
  }
  for (std::size_t f = 0; f < flux.size(); ++f) {
    flux[f] = flux[f] > 0 ? flux[f] / (total / positive) : 1;
    for (std::size_t i = starts[f]; i < starts[f + 1]; ++i) rlp[i] = static_cast<Real>(rlp[i] / flux[f]);
  }
  return flux;
}
template std::vector<double> normalize_flux(const std::vector<std::uint32_t>&, const std::vector<float>&,
                                            std::vector<float>&);
template std::vector<double> normalize_flux(const std::vector<std::uint32_t>&, const std::vector<double>&,
                                            std::vector<double>&);

}  // namespace ewald::bragg::reference
