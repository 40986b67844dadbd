#include "runtime/refine/shoeboxes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "codelets/refine/cut.hpp"
#include "runtime/model/median.hpp"

namespace ewald::refine {
namespace {

static_assert(Cut::untrusted == bragg::masked_pixel && INT32_MAX == bragg::saturated_pixel);

constexpr int ring_width = 3, min_ring_pixels = 20;
constexpr std::size_t max_pixels = std::size_t{1} << 26;
/// With less, a single photon on an empty background would count as a large error.
constexpr double min_read_noise = 0.2;
/// Of a spot's expected photons. An intensity from its tails alone would depend too much on the model.
constexpr double min_trusted_share = 0.75;
constexpr double min_spot_sigma = 0.7;  // In pixels, for that share, since the prediction is no better.

/// Three standard deviations each way, and room for the prediction to be a pixel and a half off.
/// The sampled model cannot cut its boxes again when the start was too narrow, so it takes the longest axis for both.
int edge_for(const Peak& peak, double sigma, const Settings& settings) {
  constexpr double min_edge = 7, max_edge = 41;
  if (settings.box_size > 0) return settings.box_size;
  if (settings.is_sampled()) sigma = peak.sigma_max;
  return static_cast<int>(std::fmin(std::fmax(std::ceil(6 * sigma + 3), min_edge), max_edge));
}

struct Layout {
  std::vector<CutBox> boxes;
  std::vector<Disc> neighbours;
  std::size_t pixels = 0;
};

Layout lay_out(const model::Detector& detector, std::span<const Peak> own, std::span<const Peak> others,
               const Settings& settings) {
  struct Entry {
    int panel;
    Disc disc;
    const Peak* peak;
  };
  std::vector<Entry> entries;
  double largest = 0;
  for (const std::span<const Peak> list : {own, others}) {
    for (const Peak& peak : list) {
      const model::Panel& panel = detector.panels[peak.panel];
      entries.push_back({peak.panel,
                         {panel.image_x + peak.x, panel.image_y + peak.y,
                          edge_for(peak, std::sqrt(peak.sigma_x * peak.sigma_y), settings) / 2.0},
                         &peak});
      largest = std::max(largest, entries.back().disc.radius);
    }
  }
  const auto key = [](const Entry& entry) { return std::pair{entry.panel, entry.disc.y}; };
  std::ranges::stable_sort(entries, {}, key);

  Layout layout;
  for (const Peak& peak : own) {
    const model::Panel& panel = detector.panels[peak.panel];
    const int width = edge_for(peak, peak.sigma_x, settings), height = edge_for(peak, peak.sigma_y, settings);
    const int edge = std::max(width, height);
    const double x = panel.image_x + peak.x, y = panel.image_y + peak.y;
    const auto x0 = static_cast<int>(std::lround(x - width / 2.0)),
               y0 = static_cast<int>(std::lround(y - height / 2.0));
    const auto grown = [&](int by) {
      return Window{std::max(x0 - by, panel.image_x), std::max(y0 - by, panel.image_y),
                    std::min(x0 + width + by, panel.image_x + panel.width),
                    std::min(y0 + height + by, panel.image_y + panel.height)};
    };
    const std::size_t first = layout.neighbours.size();
    const double reach = std::max(edge / 2.0 + ring_width + largest, 1.25 * edge) + 1;
    for (auto other = std::ranges::lower_bound(entries, std::pair{peak.panel, y - reach}, {}, key);
         other != entries.end() && key(*other) <= std::pair{peak.panel, y + reach}; ++other) {
      if (other->peak != &peak && std::abs(other->disc.x - x) <= reach) layout.neighbours.push_back(other->disc);
    }
    const Window inner = grown(0);
    layout.boxes.push_back({inner, grown(ring_width), x, y, static_cast<std::uint32_t>(layout.pixels),
                            static_cast<std::uint32_t>(first),
                            static_cast<std::uint32_t>(layout.neighbours.size() - first)});
    layout.pixels += static_cast<std::size_t>(inner.x1 - inner.x0) * (inner.y1 - inner.y0);
    if (std::max(layout.pixels, layout.neighbours.size()) > max_pixels)
      throw InputError("its shoeboxes are too many and too large");
  }
  return layout;
}

double read_noise_of(const Array<Background>& backgrounds) {
  std::vector<double> excesses;
  for (const Background& background : backgrounds) {
    if (background.pixels >= min_ring_pixels) excesses.push_back(background.excess);
  }
  return std::sqrt(std::fmax(model::median_of(std::move(excesses)), min_read_noise * min_read_noise));
}

void add_box(Shoeboxes& all, const Peak& peak, const model::Panel& panel, const CutBox& cut,
             const Background& background, const std::int32_t* counts) {
  const Window& window = cut.inner;
  Box box{.hkl = peak.hkl,
          .place = {peak.panel, window.x0 - panel.image_x, window.y0 - panel.image_y, window.x1 - window.x0,
                    window.y1 - window.y0},
          .first_pixel = cut.first_pixel,
          .x = peak.x,
          .y = peak.y,
          .noise = std::max(background.level, 0.0) + all.read_noise * all.read_noise};
  double trusted = 0, whole_peak = 0, trusted_peak = 0;
  const auto profile = [](double offset, double sigma) {
    return std::exp(-std::pow(offset / std::max(sigma, min_spot_sigma), 2) / 2);
  };
  std::array<double, max_box_edge> along_x{};
  for (int x = window.x0; x < window.x1; ++x) along_x[x - window.x0] = profile(x + 0.5 - cut.x, peak.sigma_x);
  BoxPixel* pixel = &all.pixels[cut.first_pixel];
  for (int y = window.y0; y < window.y1; ++y) {
    const double along_y = profile(y + 0.5 - cut.y, peak.sigma_y);
    for (int x = window.x0; x < window.x1; ++x, ++counts) {
      const double level = std::max(
          0.0, background.level + background.slope_x * (x + 0.5 - cut.x) + background.slope_y * (y + 0.5 - cut.y));
      const bool is_trusted = *counts != Cut::untrusted;
      *pixel++ = {is_trusted ? static_cast<float>(*counts) : NAN, static_cast<float>(level)};
      box.signal += is_trusted ? *counts - level : 0;
      trusted += is_trusted ? 1 : 0;
      const double share = along_x[x - window.x0] * along_y;
      whole_peak += share;
      trusted_peak += is_trusted ? share : 0;
      if (*counts == bragg::saturated_pixel) return;
    }
  }
  box.sigma = std::sqrt(trusted * box.noise * (1 + trusted / background.pixels) + std::max(box.signal, 0.0));
  if (trusted_peak > min_trusted_share * whole_peak) all.boxes.push_back(box);
}

}  // namespace

Shoeboxes FrameCutter::cut(std::span<const Peak> own, std::span<const Peak> others, const Settings& settings) {
  if (own.empty()) return {};
  Engine& engine = *engine_;
  const Layout layout = lay_out(*detector_, own, others, settings);
  const Array<std::int32_t> counts = engine.array<std::int32_t>(layout.pixels);
  const Array<Background> backgrounds = engine.array<Background>(own.size());
  Future<void> cut;
  {
    Item item(engine);
    if (photons_.pixels.empty()) photons_ = decoder_->add_photons(item, std::exchange(frame_, {}));
    item.set_priority(1);  // The frame is held until the last cut.
    item.submit<Cut>({detector_->image_width()}, photons_.pixels, item.copy_in<CutBox>(layout.boxes, "shoebox_places"),
                     item.copy_in<Disc>(layout.neighbours, "shoebox_places"), item.output(counts, "shoeboxes"),
                     item.output(backgrounds, "shoeboxes"));
    cut = item.finish(photons_.check);
  }
  cut.get();

  Shoeboxes all{.pixels = engine.array<BoxPixel>(layout.pixels),
                .read_noise = settings.read_noise.value_or(read_noise_of(backgrounds))};
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (backgrounds[i].pixels < min_ring_pixels) continue;
    add_box(all, own[i], detector_->panels[own[i].panel], layout.boxes[i], backgrounds[i],
            &counts[layout.boxes[i].first_pixel]);
  }
  return all;
}

}  // namespace ewald::refine
