#include "runtime/io/cases/observed_frame.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/bragg/bragg.hpp"
#include "runtime/io/dials/refl_table.hpp"
#include "runtime/io/images/frame_list.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::simulate {
namespace {

using diffraction::Observation;
using diffraction::Shoebox;

constexpr int background_margin = 3;  // Pixels around a box.
constexpr std::size_t min_background_pixels = 10;
constexpr double outlier_sigmas = 5;

std::size_t id_in(const io::ReflTable& table, const ReflRowFilter& filter) {
  if (filter.identifier.empty() || table.identifiers().empty()) return filter.experiment;
  for (const auto& [id, identifier] : table.identifiers()) {
    if (identifier == filter.identifier) return id;
  }
  table.fail(fmt::format("it has no experiment with the identifier '{:.80}'; give the table that goes with the .expt",
                         filter.identifier));
}

bragg::Frame read_frame(Engine& engine, const FrameChoice& choice) {
  io::FrameList frames({choice.file.string()}, {.experiment = choice.experiment, .are_stills = true});
  if (choice.index.value_or(0) >= frames.size() || (!choice.index && frames.size() > 1))
    throw InputError(fmt::format("it has {} frames; give a likelihood.frame_number from 1 to that", frames.size()));
  if (const io::FrameName name = frames.name(0); !name.image.index && choice.number && name.number != *choice.number) {
    throw InputError(
        fmt::format("this is frame {0}, but the case simulates frame {1}; give experiment.image_range = [{0}, {0}]",
                    name.number, *choice.number));
  }
  frames.inspect(engine);
  return frames.read(engine, choice.index.value_or(0));
}

std::vector<std::int32_t> decode(Engine& engine, bragg::Frame frame) {
  const bragg::Integrator decoder(engine, {});
  std::vector<std::int32_t> image;
  Item item(engine);
  const bragg::Integrator::Photons photons = decoder.add_photons(item, std::move(frame));
  image.resize(photons.pixels.size());  // With its padding.
  scatter(item, photons.pixels, Strided<std::int32_t>{image.data(), image.size()});
  item.finish(photons.check).get();
  return image;
}

}  // namespace

std::filesystem::path unpacked_name(const std::filesystem::path& file) {
  const std::filesystem::path name = folded(file.filename().string());
  return name.extension() == ".gz" || name.extension() == ".bz2" ? name.stem() : name;
}

bool names_refl(const std::filesystem::path& file) {
  const std::filesystem::path extension = unpacked_name(file).extension();
  return extension == ".refl" || extension == ".mpack";
}

bool are_of_one_series(const std::filesystem::path& a, const std::filesystem::path& b) {
  const auto without_number = [](const std::filesystem::path& file) {
    std::string name = unpacked_name(file).string();
    std::erase_if(name, [](char letter) { return letter == '#' || (letter >= '0' && letter <= '9'); });
    return name;
  };
  return without_number(a) == without_number(b);
}

std::vector<Shoebox> read_refl_shoeboxes(const std::filesystem::path& file, const ReflRowFilter& filter,
                                         const diffraction::Detector& detector) {
  const io::ReflTable table(file);
  const auto ids = table.column<std::int32_t>("id");
  const auto panels = table.column<std::uint64_t>("panel");
  const auto bounds = table.column<std::array<std::int32_t, 6>>("bbox");
  const std::size_t id = id_in(table, filter);
  std::vector<Shoebox> boxes;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const auto [x0, x1, y0, y1, z0, z1] = bounds(row);
    if (std::cmp_not_equal(ids(row), id) || (filter.frame && (*filter.frame <= z0 || *filter.frame > z1))) continue;
    if (panels(row) >= detector.panels.size())
      table.fail(
          fmt::format("row {} is on panel {}, but the detector has {}", row, panels(row), detector.panels.size()));
    const int fast = std::max(x0, 0), slow = std::max(y0, 0);
    const int fast_end = std::min(x1, detector.panel_width), slow_end = std::min(y1, detector.panel_height);
    if (fast >= fast_end || slow >= slow_end) continue;
    boxes.push_back({static_cast<int>(panels(row)), fast, slow, fast_end - fast, slow_end - slow});
    if (table.has("miller_index")) boxes.back().nominal_index = table.column<diffraction::Miller>("miller_index")(row);
  }
  if (boxes.empty()) table.fail(fmt::format("no shoebox of experiment {} lies on this frame", id));
  return boxes;
}

ObservedFrame::ObservedFrame(Engine& engine, const FrameChoice& choice, const diffraction::Detector& detector) try
    : width_(detector.panel_width), height_(detector.panel_height) {
  bragg::Frame frame = read_frame(engine, choice);
  const std::vector<model::Panel> panels = frame.detector->panels;
  const auto fits = [&](const model::Panel& panel) { return panel.width == width_ && panel.height == height_; };
  if (panels.size() != detector.panels.size() || !std::ranges::all_of(panels, fits)) {
    throw InputError(fmt::format("it has {} panels of {} x {} pixels, but the case has {} of {} x {}", panels.size(),
                                 panels[0].width, panels[0].height, detector.panels.size(), width_, height_));
  }
  const std::ptrdiff_t image_width = frame.image.width;
  const std::vector<std::int32_t> image = decode(engine, std::move(frame));
  photons_.reserve(panels.size() * width_ * height_);
  for (const model::Panel& panel : panels) {
    for (int y = panel.image_y; y < panel.image_y + height_; ++y) {
      for (const std::int32_t pixel : std::span(image).subspan(y * image_width + panel.image_x, width_))
        photons_.push_back(pixel == bragg::masked_pixel || pixel == bragg::saturated_pixel ? NAN
                                                                                           : static_cast<float>(pixel));
    }
  }
} catch (const InputError& error) {
  const bool names_file = std::string_view(error.what()).starts_with(choice.file.string());
  throw InputError(names_file ? error.what() : fmt::format("{}: {}", choice.file.string(), error.what()));
}

template <class F>
void ObservedFrame::each_pixel(const Shoebox& box, int margin, const F& visit) const {
  for (int y = std::max(box.slow - margin, 0); y < std::min(box.slow + box.n_slow + margin, height_); ++y) {
    for (int x = std::max(box.fast - margin, 0); x < std::min(box.fast + box.n_fast + margin, width_); ++x)
      visit((std::size_t{1} * box.panel * height_ + y) * width_ + x);
  }
}

Vec3 ObservedFrame::place_in(const Shoebox& box, std::size_t pixel) const {
  const auto x = static_cast<int>(pixel % width_), y = static_cast<int>(pixel / width_ % height_);
  return {1, 1.0 * x - box.fast, 1.0 * y - box.slow};
}

/// Least squares, without any box's pixels, and without the highest for as long as it is an outlier.
std::optional<Vec3> ObservedFrame::plane_around(const Shoebox& box, std::span<const int> boxes_on_pixel,
                                                double read_noise) const {
  std::vector<std::size_t> around;
  each_pixel(box, background_margin, [&](std::size_t pixel) {
    if (boxes_on_pixel[pixel] == 0 && !std::isnan(photons_[pixel])) around.push_back(pixel);
  });
  while (around.size() >= min_background_pixels) {
    Mat3 normal = from_rows({}, {0, 1, 0}, {0, 0, 1});  // A slope that the pixels leave open is 0.
    Vec3 moments;
    for (const std::size_t pixel : around) {
      const Vec3 place = place_in(box, pixel);
      normal = normal + outer(place, place);
      moments = moments + photons_[pixel] * place;
    }
    const Vec3 plane = inverse(normal) * moments;
    const auto excess = [&](std::size_t pixel) {
      const double level = dot(plane, place_in(box, pixel));
      // The 1 keeps single photons on a background of almost none.
      return (photons_[pixel] - level) / std::sqrt(std::max(level, 0.0) + 1 + read_noise * read_noise);
    };
    const auto highest = std::ranges::max_element(around, {}, excess);
    if (excess(*highest) <= outlier_sigmas) return plane;
    around.erase(highest);
  }
  return std::nullopt;
}

std::vector<Observation> ObservedFrame::observations(std::span<const Shoebox> boxes, std::span<const float> background,
                                                     double read_noise) const {
  std::vector<Observation> pixels;
  const auto add = [&](std::size_t pixel, double level, int multiplicity) {
    const bool is_trusted = !std::isnan(photons_[pixel]) && level >= 0;
    pixels.push_back({is_trusted ? photons_[pixel] : 0, std::max(level, 0.0), is_trusted, multiplicity});
  };
  if (boxes.empty()) {
    for (std::size_t pixel = 0; pixel < photons_.size(); ++pixel) add(pixel, background[pixel], 1);
    return pixels;
  }
  std::vector<int> boxes_on_pixel(photons_.size());
  for (const Shoebox& box : boxes) each_pixel(box, 0, [&](std::size_t pixel) { ++boxes_on_pixel[pixel]; });
  for (const Shoebox& box : boxes) {
    const std::optional<Vec3> plane = background.empty() ? plane_around(box, boxes_on_pixel, read_noise) : std::nullopt;
    each_pixel(box, 0, [&](std::size_t pixel) {
      const double fitted = plane ? std::max(0.0, dot(*plane, place_in(box, pixel))) : -1;
      add(pixel, background.empty() ? fitted : background[pixel], boxes_on_pixel[pixel]);
    });
  }
  return pixels;
}

}  // namespace ewald::simulate
