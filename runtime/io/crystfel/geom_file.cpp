#include "runtime/io/crystfel/geom_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/crystfel/geom_lines.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

using geom::Line;
using geom::Section;

constexpr std::size_t max_file_bytes = 4 << 20;
constexpr double mm_in_m = 1000;

/// Between CrystFEL's frame, whose beam travels along +z, and DIALS's. It is its own inverse.
constexpr Mat3 half_turn = from_rows({-1, 0, 0}, {0, 1, 0}, {0, 0, -1});

double millimetres(const Line* line) {
  return line == nullptr ? 0 : line->real({{"mm", 1}, {"m", mm_in_m}, {"", mm_in_m}});
}

std::optional<double> positive(const Line* line) {
  return line == nullptr ? std::nullopt : std::optional(line->positive());
}

std::optional<double> wavelength_of(const Section& top) {
  constexpr double min_wavelength = 0.01, max_wavelength = 100;
  const Line *const length = top.find("wavelength"), *const energy = top.find("photon_energy");
  if (length != nullptr && energy != nullptr) energy->fail("give either this or wavelength");
  const Line* const line = length != nullptr ? length : energy;
  if (line == nullptr || line->is_location()) return std::nullopt;
  const double wavelength = line == length ? line->positive({{"A", 1}, {"m", 1e10}})
                                           : ev_angstroms / line->positive({{"keV", 1000}, {"eV", 1}, {"", 1}});
  if (wavelength < min_wavelength || wavelength > max_wavelength)
    line->fail(fmt::format("that is {:g} Å, so its unit must be wrong", wavelength));
  return wavelength;
}

void require_one_image(const Section& panel, const Section& first) {
  const Line *const data = panel.find("data"), *const first_data = first.find("data");
  if ((data != nullptr ? data->value : "") != (first_data != nullptr ? first_data->value : ""))
    (data != nullptr ? data : first_data)->fail("Ewald reads all panels from one image, and another has other data");
  bool has_rows = false;
  for (const auto& [key, line] : panel.lines) {
    if (!key.starts_with("dim")) continue;
    has_rows = has_rows || line.value == "ss";
    if (line.value == "fs" && !has_rows) line.fail("the dimension ss must come before fs");
    if (line.value != "ss" && line.value != "fs" && line.value != "%" && line.value != "0")
      line.fail("Ewald reads all panels from one two-dimensional image, and cannot take them from a stack");
  }
}

/// Ewald applies a master's own mask in any case.
void require_no_other_mask(const Section& panel) {
  for (const auto& [key, line] : panel.lines) {
    if (!key.starts_with("mask")) continue;
    if (key.ends_with("_file") || ((key == "mask" || key.ends_with("_data")) && !line.value.ends_with("/pixel_mask")))
      line.fail(
          "Ewald reads only a master's pixel_mask by itself; take this mask out, and give it as --mask FILE:/DATASET");
    if (key.find("_good") != std::string::npos && line.value.find_first_not_of("0xX") != std::string::npos)
      line.fail("Ewald takes only 0 in a mask for a good pixel");
  }
}

/// The line's value and the one after the other line's, which is inclusive.
std::pair<int, int> pixel_range(const Section& section, std::string_view axis) {
  const Line& last = section.at(fmt::format("max_{}", axis));
  const int first = section.at(fmt::format("min_{}", axis)).pixel();
  if (last.pixel() < first) last.fail(fmt::format("it is below min_{}", axis));
  return {first, last.pixel() + 1};
}

void mask_edges(const Section& section, model::Panel& panel) {
  const int w = panel.width, h = panel.height;
  if (const Line* const line = section.find("no_index"); line != nullptr && folded(line->value) != "false") {
    if (folded(line->value) == "true" || line->real() != 0) panel.mask.push_back({0, 0, w, h});
  }
  if (const Line* const line = section.find("mask_edge_pixels"); line != nullptr && line->pixel() > 0) {
    const int n = std::min({line->pixel(), w, h});
    panel.mask.insert(panel.mask.end(), {{0, 0, w, n}, {0, h - n, w, h}, {0, 0, n, h}, {w - n, 0, w, h}});
  }
}

model::Panel panel_of(const Section& section, const Section& top, double pixel) {
  constexpr double min_pixel = 1e-4, max_pixel = 20, max_distance = 40'000;  // mm
  if (pixel < min_pixel || pixel > max_pixel)
    section.at("res").fail(fmt::format("that is a pixel of {:g} mm, but res is in pixels per metre", pixel));
  const Line& clen = (section.find("clen") == nullptr && top.find("clen") != nullptr ? top : section).at("clen");
  const Vec3 corner{section.at("corner_x").real() * pixel + millimetres(top.find("detector_shift_x")),
                    section.at("corner_y").real() * pixel + millimetres(top.find("detector_shift_y")),
                    millimetres(&clen) + millimetres(section.find("coffset"))};
  if (std::abs(corner.z) > max_distance)
    clen.fail(fmt::format("with coffset that is {:g} m; a number without a unit is in metres", corner.z / mm_in_m));
  const Vec3 fs = section.at("fs").direction(), ss = section.at("ss").direction();
  const auto [x0, x1] = pixel_range(section, "fs");
  const auto [y0, y1] = pixel_range(section, "ss");
  model::Panel panel{.name = section.name,
                     .origin = half_turn * corner,
                     .fast = half_turn * unit(fs),
                     .slow = half_turn * unit(ss),
                     .pixel_fast = pixel * length(fs),
                     .pixel_slow = pixel * length(ss),
                     .width = x1 - x0,
                     .height = y1 - y0,
                     .image_x = x0,
                     .image_y = y0};
  constexpr double min_sine = 0.1, min_distance = 1e-3;
  if (!(length(panel.normal()) > min_sine)) section.at("ss").fail("it is parallel to fs");
  if (!(panel.distance() > min_distance)) clen.fail("it puts the panel on the sample");
  mask_edges(section, panel);
  return panel;
}

void require_apart(const std::vector<model::Panel>& panels, const Section& last) {
  const model::Panel& a = panels.back();
  for (const model::Panel& b : std::span(panels).first(panels.size() - 1)) {
    if (a.image_x < b.image_x + b.width && b.image_x < a.image_x + a.width && a.image_y < b.image_y + b.height &&
        b.image_y < a.image_y + a.height) {
      throw InputError(fmt::format("line {}: the panels {} and {} have pixels of the image in common", last.first_line,
                                   a.name, b.name));
    }
  }
}

/// Ewald has a trusted range in the place of flags.
void read_flags(const Section& section, std::optional<double>& least, std::optional<double>& most) {
  const auto end_at = [&](double value) { most = std::min(value, most.value_or(INT32_MAX)); };
  const auto start_at = [&](double value) { least = std::max(value, least.value_or(-INT32_MAX)); };
  for (const auto& [key, line] : section.lines) {
    if (key == "flag_lessthan") start_at(line.real());
    if (key == "flag_morethan" || key == "max_adu") end_at(line.real());
    if (key.starts_with("flag_equal")) {
      const double flag = line.real();
      const bool marks_gaps = flag == -1 || flag == -2;  // Ewald knows these.
      if (flag >= INT16_MAX - 1)
        end_at(flag - 1);
      else if (flag <= INT16_MIN + 1)
        start_at(flag + 1);
      else if (!marks_gaps)
        line.fail("Ewald can mask only the values at the ends of the range; give flag_lessthan or flag_morethan");
    }
    if (least && most && *least > *most) line.fail("no value is left to trust");
  }
}

/// Turns bad regions into the rectangles of panels.
class Masker {
 public:
  /// `pixels` has the unit of each panel's laboratory coordinates, in mm.
  Masker(std::vector<model::Panel>& panels, const std::vector<double>& pixels) : panels_(panels), pixels_(pixels) {}

  void mask(const Section& region) {
    const Line* const name = region.find("panel");
    if (name != nullptr && std::ranges::count(panels_, name->value, &model::Panel::name) == 0)
      name->fail("there is no such panel");
    const auto has = [&](const char* a, const char* b) {
      return std::ranges::any_of(region.lines,
                                 [&](const auto& own) { return own.first.ends_with(a) || own.first.ends_with(b); });
    };
    const bool is_in_laboratory = has("_x", "_y");
    if (is_in_laboratory && has("_fs", "_ss")) fail(region, "mixes x and y with fs and ss");
    const Bounds bounds = bounds_of(region, is_in_laboratory);
    for (std::size_t i = 0; i < panels_.size(); ++i) {
      model::Panel& panel = panels_[i];
      if (name != nullptr && panel.name != name->value) continue;
      if (is_in_laboratory) {
        mask_rows(region, bounds, panel, pixels_[i]);
      } else {
        add(region, panel, bounds[0].first - panel.image_x, bounds[1].first - panel.image_y,
            bounds[0].second + 1 - panel.image_x, bounds[1].second + 1 - panel.image_y);
      }
    }
  }

 private:
  using Bounds = std::array<std::pair<double, double>, 2>;
  static constexpr int max_rectangles = 1 << 16, max_rows = 1 << 24;

  [[noreturn]] static void fail(const Section& region, std::string_view cause) {
    throw InputError(fmt::format("line {}: {} {}", region.first_line, region.name, cause));
  }

  static Bounds bounds_of(const Section& region, bool is_in_laboratory) {
    Bounds bounds;
    for (int i = 0; i < 2; ++i) {
      const char* const axis = is_in_laboratory ? (i == 0 ? "x" : "y") : (i == 0 ? "fs" : "ss");
      const Line& last = region.at(fmt::format("max_{}", axis));
      bounds[i] = {region.at(fmt::format("min_{}", axis)).real(), last.real()};
      if (bounds[i].second < bounds[i].first) last.fail(fmt::format("it is below min_{}", axis));
    }
    return bounds;
  }

  /// The pixels whose centres lie within the bounds are one run in each row.
  void mask_rows(const Section& region, const Bounds& bounds, model::Panel& panel, double pixel) {
    if ((rows_ += panel.height) > max_rows) fail(region, "is one bad region too many; give them as --mask FILE");
    const Vec3 step = half_turn * (panel.pixel_fast / pixel * panel.fast);
    for (int y = 0; y < panel.height; ++y) {
      const Vec3 start = half_turn * panel.position(0.5, y + 0.5) / pixel;
      double first = 0, last = panel.width;
      for (int i = 0; i < 2; ++i) {
        const double below = bounds[i].first - start[i], above = bounds[i].second - start[i];
        if (step[i] != 0) {
          first = std::max(first, std::min(below / step[i], above / step[i]));
          last = std::min(last, std::max(below / step[i], above / step[i]));
        } else if (below > 0 || above < 0) {
          last = -1;
        }
      }
      add(region, panel, std::ceil(first), y, std::floor(last) + 1, y + 1);
    }
  }

  void add(const Section& region, model::Panel& panel, double x0, double y0, double x1, double y1) {
    const auto within = [](double edge, int size) {
      return edge > 0 ? static_cast<int>(std::min<double>(edge, size)) : 0;
    };
    const model::Rectangle own{within(x0, panel.width), within(y0, panel.height), within(x1, panel.width),
                               within(y1, panel.height)};
    if (own.x0 >= own.x1 || own.y0 >= own.y1) return;
    model::Rectangle* const above = panel.mask.empty() ? nullptr : &panel.mask.back();
    if (above != nullptr && above->x0 == own.x0 && above->x1 == own.x1 && above->y1 == own.y0) {
      above->y1 = own.y1;
      return;
    }
    if (++rectangles_ > max_rectangles) fail(region, "is one bad region too many; give them as --mask FILE");
    panel.mask.push_back(own);
  }

  std::vector<model::Panel>& panels_;
  const std::vector<double>& pixels_;
  int rectangles_ = 0, rows_ = 0;
};

}  // namespace

bool is_geom_file(const std::filesystem::path& file) { return folded(base_name(file).extension().string()) == ".geom"; }

GeomFile::GeomFile(std::filesystem::path file) : file_(std::move(file)) {
  const std::string bytes = read_decompressed(file_, max_file_bytes);
  try {
    const std::string text = plain_text(bytes);
    const geom::Sections sections = geom::parse(text);
    if (sections.panels.empty()) throw InputError("it has no panel");
    wavelength_ = wavelength_of(sections.top);
    std::vector<double> pixels;
    for (const Section& section : sections.panels) {
      require_one_image(section, sections.panels[0]);
      require_no_other_mask(section);
      pixels.push_back(mm_in_m / section.at("res").positive());
      detector_.panels.push_back(panel_of(section, sections.top, pixels.back()));
      require_apart(detector_.panels, section);
      Response& response = responses_.emplace_back();
      response.adu_per_photon = positive(section.find("adu_per_photon"));
      response.adu_per_ev = positive(section.find("adu_per_ev"));
      if (response.adu_per_photon && response.adu_per_ev)
        section.at("adu_per_ev").fail("give either this or adu_per_photon");
      read_flags(section, response.trusted_min, response.trusted_max);
    }
    detector_.validate();
    Masker masker(detector_.panels, pixels);
    for (const Section& region : sections.bad_regions) masker.mask(region);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file_.string(), error.what()));
  }
}

model::Experiment GeomFile::experiment(std::optional<model::Beam> beam, const model::Panel* sensor) const {
  if (!beam && !wavelength_)
    throw InputError(file_.string() + " has no number for photon_energy or wavelength, and no header gives one");
  // The header's directions are in another frame.
  const model::Beam own{.wavelength = wavelength_ ? *wavelength_ : beam->wavelength,
                        .polarization_fraction = beam.value_or(model::Beam()).polarization_fraction};
  const model::Panel header = sensor != nullptr ? *sensor : model::Panel();
  model::Detector detector = detector_;
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    model::Panel& panel = detector.panels[i];
    const Response& response = responses_[i];
    // For the efficiency only: the positions were refined without parallax.
    panel.material = header.material;
    panel.thickness = header.thickness;
    panel.mu = header.mu;
    panel.pedestal = header.pedestal;
    panel.gain = response.adu_per_ev ? *response.adu_per_ev * ev_angstroms / own.wavelength
                                     : response.adu_per_photon.value_or(header.gain);
    panel.trusted_min = response.trusted_min.value_or(header.trusted_min);
    panel.trusted_max = std::min(response.trusted_max.value_or(INT32_MAX), header.trusted_max);
  }
  return {.beam = own, .detector = std::make_shared<const model::Detector>(std::move(detector))};
}

}  // namespace ewald::io
