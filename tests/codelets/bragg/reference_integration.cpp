#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "tests/codelets/bragg/reference.hpp"

namespace ewald::bragg::reference {
namespace {

struct Pixel {
  int at;  // -1 off the panel.
  int cell;
  double value, rho2, dx, dy, u, t, radius;
  bool is_masked, is_saturated;
};

struct Box {
  std::vector<Pixel> disc, guard, annulus;
  double b = 0, b_variance = 0, b_plus = 0, intensity = 0, radius = 0;
  bool is_usable = false;
  int shell = 0;
};

Box cut_out(const Setup& setup, const Image& image, const Reflection& r, const Radii& radii) {
  const model::Panel& panel = setup.detector.panels[r.panel];
  const Vec3 centre =
      dot(panel.origin, panel.normal()) / dot(setup.beam.direction, panel.normal()) * setup.beam.direction -
      panel.origin;
  const double rx = r.x - dot(centre, panel.fast) / panel.pixel_fast,
               ry = r.y - dot(centre, panel.slow) / panel.pixel_slow;
  const double x = std::rint(r.x * 1024) / 1024, y = std::rint(r.y * 1024) / 1024, azimuth = std::atan2(ry, rx);
  Box box;
  box.radius = std::hypot(rx, ry);
  for (int n = 0; n < 63 * 63; ++n) {
    const int i = static_cast<int>(r.x) + n % 63 - 31, j = static_cast<int>(r.y) + n / 63 - 31;
    const double dx = i + 0.5 - x, dy = j + 0.5 - y, rho2 = dx * dx + dy * dy;
    if (rho2 >= 1.0 * radii.outer * radii.outer) continue;
    const bool is_on = i >= 0 && j >= 0 && i < panel.width && j < panel.height;
    const int at = is_on ? (j + panel.image_y) * setup.detector.image_width() + i + panel.image_x : -1;
    const std::int32_t v = is_on ? image[at] : INT32_MIN;
    const Pixel pixel{at,
                      n,
                      1.0 * v,
                      rho2,
                      dx,
                      dy,
                      dx * std::cos(azimuth) + dy * std::sin(azimuth),
                      dy * std::cos(azimuth) - dx * std::sin(azimuth),
                      std::hypot(rx + dx, ry + dy),
                      v == INT32_MIN,
                      v == INT32_MAX};
    if (rho2 < 1.0 * radii.disc * radii.disc) box.disc.push_back(pixel);
    if (is_on) (rho2 < 1.0 * radii.guard * radii.guard ? box.guard : box.annulus).push_back(pixel);
  }
  return box;
}

void measure_background(Box& box, const std::vector<int>& owners, bool radial) {
  std::erase_if(box.annulus, [&](const Pixel& p) { return p.is_masked || p.is_saturated || owners[p.at] >= 0; });
  const std::vector<Pixel> all = box.annulus;
  for (int pass = 0; pass < 3; ++pass) {
    const double cut =
        pass == 0 ? INFINITY : box.b + (radial ? std::max(box.b, 0.0) : 0) + 4 * std::sqrt(std::max(box.b, 0.0)) + 3;
    box.annulus = all;
    std::erase_if(box.annulus, [&](const Pixel& p) { return p.value > cut; });
    box.b = 0;
    for (const Pixel& p : box.annulus) box.b += p.value;
    box.b /= static_cast<double>(box.annulus.size());
  }
  box.b_variance = std::max(box.b, 1.0 / box.annulus.size()) / box.annulus.size();
  box.is_usable = box.annulus.size() >= 20 &&
                  std::none_of(box.disc.begin(), box.disc.end(), [](const Pixel& p) { return p.is_saturated; });
}

void correct_radially(std::vector<Box>& boxes) {
  std::map<int, std::array<double, 2>> bins, known;
  for (const Box& box : boxes) {
    if (!box.is_usable) continue;
    for (const Pixel& p : box.annulus) {
      bins[static_cast<int>(p.radius)][0] += p.value;
      bins[static_cast<int>(p.radius)][1] += 1;
    }
  }
  std::copy_if(bins.begin(), bins.end(), std::inserter(known, known.end()),
               [](const auto& bin) { return bin.second[1] >= 20; });
  const auto level = [&](int j) {
    auto above = known.lower_bound(j), below = above;
    if (above == known.end()) --above;
    if (below == known.end() || (below->first > j && below != known.begin())) --below;
    const double low = below->second[0] / below->second[1], high = above->second[0] / above->second[1];
    return above == below ? low : low + (high - low) * (j - below->first) / (above->first - below->first);
  };
  for (Box& box : boxes) {
    if (!box.is_usable) continue;
    std::vector<Pixel> disc = box.disc;
    std::erase_if(disc, [](const Pixel& p) { return p.is_masked; });
    if (disc.empty()) continue;
    std::map<int, double> weights;
    for (const auto& [pixels, sign] : {std::pair{&disc, 1.0}, {&box.annulus, -1.0}}) {
      for (const Pixel& p : *pixels) {
        const double j = std::floor(p.radius - 0.5), upper = p.radius - 0.5 - j;
        weights[static_cast<int>(j)] += sign * (1 - upper) / pixels->size();
        weights[static_cast<int>(j) + 1] += sign * upper / pixels->size();
      }
    }
    for (const auto& [j, k] : weights) {
      box.b += k * level(j);
      box.b_variance += k * k * std::max(level(j), 0.0) / std::max(bins[j][1], 20.0);
    }
  }
}

struct Slope {
  Box* box;
  double level, place, weight, value, share = 1;
};

/// The relative slope at a box's centre and its rate, as weights on the slopes about it.
std::vector<std::array<double, 2>> line_weights(const std::vector<Slope>& slopes, const Slope& own, double outer) {
  const auto weight_of = [&](const Slope& other) {
    return std::abs(std::floor(2 * other.place / outer) - std::floor(2 * own.place / outer)) <= 2
               ? other.weight * other.share
               : 0;
  };
  double a = std::pow(outer, 4) / 8, b = 0, c = std::pow(outer, 6) / 24;
  for (const Slope& other : slopes) {
    a += weight_of(other);
    b += weight_of(other) * (other.place - own.box->radius);
    c += weight_of(other) * std::pow(other.place - own.box->radius, 2);
  }
  std::vector<std::array<double, 2>> weights;
  for (const Slope& other : slopes) {
    const double x = other.place - own.box->radius, w = weight_of(other) / (a * c - b * b);
    weights.push_back({w * (c - b * x), w * (a * x - b)});
  }
  return weights;
}

void correct_for_slopes(std::vector<Box>& boxes, const Radii& radii) {
  std::vector<Slope> slopes;
  for (Box& box : boxes) {
    if (!box.is_usable) continue;
    double mean = 0, squares = 0, product = 0;
    for (const Pixel& p : box.annulus) mean += p.u / box.annulus.size();
    for (const Pixel& p : box.annulus) {
      squares += (p.u - mean) * (p.u - mean);
      product += (p.u - mean) * p.value;
    }
    const double level = std::max(box.b, 0.0) + 1;
    slopes.push_back({&box, level, box.radius + mean, squares, std::clamp(product / squares / level, -1.0, 1.0)});
  }
  const std::vector<Slope> plain = slopes;
  for (Slope& own : slopes) {
    double miss = own.value;
    const auto weights = line_weights(plain, own, radii.outer);
    for (std::size_t i = 0; i < plain.size(); ++i)
      miss -= (weights[i][0] + weights[i][1] * (own.place - own.box->radius)) * plain[i].value;
    own.share = std::min(1.0, 9 * (1 / (own.weight * own.level) + std::pow(0.02 / radii.outer, 2)) / (miss * miss));
  }
  for (const Slope& own : slopes) {
    Box& box = *own.box;
    const double bend = 0.5 / std::max<double>(box.radius, radii.outer), of_disc = 0.25 * radii.disc * radii.disc;
    double first = bend * of_disc, second = of_disc, slope = 0, rate = 0, variance = 0;
    for (const Pixel& p : box.annulus) {
      first -= (p.u + bend * p.t * p.t) / box.annulus.size();
      second -= p.u * p.u / box.annulus.size();
    }
    const auto weights = line_weights(slopes, own, radii.outer);
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      slope += weights[i][0] * slopes[i].value;
      rate += weights[i][1] * slopes[i].value;
      variance +=
          std::pow(weights[i][0] * first + weights[i][1] * second / 2, 2) / (slopes[i].weight * slopes[i].share);
    }
    box.b_variance += std::max(box.b, 1.0 / box.annulus.size()) * variance;
    const double change = std::clamp(slope * first + (rate + slope * slope) * second / 2, -0.5, 0.5);
    box.b += own.level * change * (1 + change);
  }
}

struct ProfileSums {
  std::map<int, double> grid;
  double uu = 0, tt = 0, w = 0;
  int count = 0;
};

void fit(const Box& box, ProfileSums& learnt, Mode mode, const std::vector<bool>& is_kept, Measurement& m) {
  std::vector<double> profile;
  double whole = 0, kept = 0;
  for (const Pixel& p : box.disc) {
    profile.push_back(mode == Mode::empirical ? std::max(learnt.grid[p.cell], 0.0)
                                              : std::exp(-p.u * p.u / 2 / std::max(learnt.uu / learnt.w, 0.25) -
                                                         p.t * p.t / 2 / std::max(learnt.tt / learnt.w, 0.25)));
    whole += profile.back();
    kept += is_kept[profile.size() - 1] ? profile.back() : 0;
  }
  m.i_prf = m.sigma_prf = m.var_bkg_prf = NAN;
  if (!box.is_usable || kept < 0.75 * whole) return;
  const auto step = [&](double intensity, double& variance) {
    double w = 0, signal = 0, gain = 0;
    for (std::size_t i = 0; i < profile.size(); ++i) {
      const double p = is_kept[i] ? profile[i] / whole : 0, v = box.b_plus + std::max(intensity, 0.0) * p;
      w += p * p / v;
      signal += p * (box.disc[i].value - box.b) / v;
      gain += p / v;
    }
    variance = 1 / w + std::pow(gain / w, 2) * box.b_variance;
    return signal / w;
  };
  double intensity = std::isnan(m.i_sum) ? 0 : box.intensity, variance = 0;
  step(0, variance);
  m.var_bkg_prf = static_cast<float>(variance);
  for (int i = 0; i < 4; ++i) intensity = step(intensity, variance);
  m.i_prf = static_cast<float>(intensity);
  m.sigma_prf = static_cast<float>(std::sqrt(variance));
}

}  // namespace

std::vector<Measurement> integrate(const Setup& setup, const Image& image, const std::vector<Reflection>& reflections,
                                   const Method& method) {
  std::vector<Box> boxes;
  std::vector<int> owners(image.size(), -1), nearness(image.size(), 2000);
  double least = INFINITY, most = 0;
  for (const Reflection& r : reflections) {
    for (const Pixel& p : boxes.emplace_back(cut_out(setup, image, r, method.radii)).guard) {
      const int own = static_cast<int>(1024 * p.rho2 / (1.0 * method.radii.guard * method.radii.guard));
      if (own < nearness[p.at]) {
        nearness[p.at] = own;
        owners[p.at] = static_cast<int>(boxes.size()) - 1;
      }
    }
    least = std::min(least, 1 / (r.d * r.d));
    most = std::max(most, 1 / (r.d * r.d));
  }
  for (Box& box : boxes) measure_background(box, owners, method.radial);
  if (method.radial) {
    correct_radially(boxes);
  } else {
    correct_for_slopes(boxes, method.radii);
  }

  std::vector<Measurement> results(boxes.size(), {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN});
  std::vector<std::vector<bool>> is_kept(boxes.size());
  std::array<ProfileSums, 7> learnt;
  for (int i = 0; i < std::ssize(boxes); ++i) {
    Box& box = boxes[i];
    Measurement& m = results[i];
    box.shell =
        std::min(5, static_cast<int>(6 * (1 / std::pow(reflections[i].d, 2) - least) / (most - least + 1e-300)));
    box.b_plus = std::max(box.b, 1.0 / box.annulus.size());
    m.background = static_cast<float>(box.b);
    for (const Pixel& p : box.disc) {
      is_kept[i].push_back(!p.is_masked && (!method.overlap || owners[p.at] == i));
      box.intensity += p.value - box.b;
    }
    if (!box.is_usable || std::any_of(box.disc.begin(), box.disc.end(), [](const Pixel& p) { return p.is_masked; }))
      continue;
    const double n = box.disc.size(), var_bkg = n * box.b_plus + n * n * box.b_variance,
                 sigma = std::sqrt(std::max(box.intensity, 0.0) + var_bkg);
    m.i_prf = m.i_sum = static_cast<float>(box.intensity);
    m.sigma_prf = m.sigma_sum = static_cast<float>(sigma);
    m.var_bkg_prf = m.var_bkg_sum = static_cast<float>(var_bkg);
    m.is_strong = box.intensity >= 5 * sigma && std::count(is_kept[i].begin(), is_kept[i].end(), false) == 0;
    if (!m.is_strong) continue;
    m.shift_x = m.shift_y = 0;
    for (const Pixel& p : box.disc) {
      const double w = (p.value - box.b) / box.intensity;
      m.shift_x += static_cast<float>(w * p.dx);
      m.shift_y += static_cast<float>(w * p.dy);
      for (ProfileSums* set : {&learnt[box.shell], &learnt[6]}) {
        set->grid[p.cell] += w;
        set->uu += w * p.u * p.u;
        set->tt += w * p.t * p.t;
        set->w += w;
      }
    }
    ++learnt[box.shell].count;
    ++learnt[6].count;
  }
  for (std::size_t i = 0; i < boxes.size() && method.mode != Mode::boxsum && learnt[6].count >= 10; ++i) {
    fit(boxes[i], learnt[learnt[boxes[i].shell].count >= 20 ? boxes[i].shell : 6], method.mode, is_kept[i], results[i]);
  }
  return results;
}

}  // namespace ewald::bragg::reference
