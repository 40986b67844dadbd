// Which datasets of which files hold a master's frames.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "runtime/io/hdf5_chunks.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;
using hdf5::Id;

constexpr std::size_t max_frames = std::size_t{1} << 22;
constexpr int max_nesting = 4;

/// The text that an HDF5 function of the form f(buffer, size) gives.
std::string text_of(const auto& function) {
  std::string text(std::max<ssize_t>(function(nullptr, 0), 0), '\0');
  function(text.data(), text.size() + 1);
  return text;
}

Id properties_of(const hdf5::Reader& file, const std::string& dataset) {
  return Id(H5Dget_create_plist(Id(H5Dopen2(file.id(), dataset.c_str(), H5P_DEFAULT)).get()));
}

bool is_virtual(const Id& properties) { return H5Pget_layout(properties.get()) == H5D_VIRTUAL; }

/// A file that has moved with its master is found beside that.
fs::path locate(const fs::path& owner, const fs::path& named) {
  std::error_code missing;
  fs::path as_named = owner.parent_path() / named;
  if (fs::exists(as_named, missing)) return as_named;
  const fs::path target = fs::canonical(owner, missing).parent_path() / named;  // The master may be a link.
  return fs::exists(target, missing) ? target : owner.parent_path() / named.filename();
}

struct WholeFrames {
  std::size_t first = 0, count = 0, first_channel = 0, channels = 1;
};

std::optional<WholeFrames> whole_frames(const Id& selection, std::size_t width, std::size_t height) {
  std::array<hsize_t, 4> first{}, last{};
  const int rank = H5Sget_simple_extent_ndims(selection.get());
  if (rank < 3 || rank > 4 || H5Sget_select_bounds(selection.get(), first.data(), last.data()) < 0) return {};
  WholeFrames frames{first[0], last[0] - first[0] + 1};
  if (rank == 4) frames = {frames.first, frames.count, first[1], last[1] - first[1] + 1};
  const bool is_whole =
      last[rank - 2] + 1 == height && last[rank - 1] + 1 == width &&
      std::cmp_equal(H5Sget_select_npoints(selection.get()), frames.count * frames.channels * width * height);
  return is_whole ? std::optional(frames) : std::nullopt;
}

bool has_every_chunk(const Id& dataset, const Id& properties, const hdf5::Shape& shape) {
  if (H5Pget_layout(properties.get()) != H5D_CHUNKED) return H5Dget_storage_size(dataset.get()) > 0;
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  H5Pget_chunk(properties.get(), chunk.size(), chunk.data());
  hsize_t expected = 1, stored = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) expected *= (shape[i] + chunk[i] - 1) / chunk[i];
  H5Dget_num_chunks(dataset.get(), Id(H5Dget_space(dataset.get())).get(), &stored);
  return stored >= expected;
}

std::vector<std::string> dataset_names(const NxmxMaster& master) {
  const std::string signal =
      master.has_attribute(master.data, "signal") ? master.text_attribute(master.data, "signal") : "";
  if (!signal.empty() && number_after("data_", signal) < 0 && master.has_link(master.data + "/" + signal))
    return {master.data + "/" + signal};
  std::map<long, std::string> numbered;
  for (const std::string& name : master.has(master.data) ? master.children(master.data) : std::vector<std::string>{}) {
    if (name == "data") return {master.data + "/data"};
    if (const long number = number_after("data_", name); number >= 0) numbered[number] = master.data + "/" + name;
  }
  if (numbered.empty() && master.has(master.detector + "/data")) return {master.detector + "/data"};
  std::vector<std::string> names;
  long expected = numbered.contains(0) ? 0 : 1;
  for (const auto& [number, name] : numbered) {
    if (number != expected++) master.fail(master.data, fmt::format("the link data_{:06} is missing", expected - 1));
    names.push_back(name);
  }
  return names;
}

}  // namespace

void NxmxFrames::add_datasets(const NxmxMaster& master) {
  const std::vector<std::string> names = dataset_names(master);
  for (const std::string& name : names) {
    if (early_end_.empty()) {
      if (!add_dataset(master, name)) early_end_ = missing_;
    } else if (follow_links(master, name)) {
      master.fail(master.data, early_end_ + ", but later frames are there");
    }
  }
  if (size_ == 0)
    master.fail(master.data, early_end_.empty() ? "there are no frames in 'data' or 'data_000001'" : early_end_);
  const double planned = master.detector_number({"detectorSpecific/nimages"}).value_or(0) *
                         master.detector_number({"detectorSpecific/ntrigger"}).value_or(1);
  if (early_end_.empty() && planned > static_cast<double>(size_) && !names[0].ends_with("/data"))
    early_end_ = fmt::format("the detector was set for {} frames", planned);

  for (const std::string& link : master.links(H5L_TYPE_EXTERNAL))
    files_.insert(locate(path_, master.external_link(link).first));
  files_.erase(path_);
}

std::optional<FrameRun> NxmxFrames::follow_links(const hdf5::Reader& file, const std::string& name, int depth) {
  // HDF5 follows no link into a file that is still being written.
  if (const auto [linked, object] = file.external_link(name); !linked.empty()) {
    if (depth == max_nesting) file.fail(name, "links are nested more than four deep");
    const fs::path path = *files_.insert(locate(file.path(), linked)).first;
    std::optional<hdf5::Reader> other;
    try {
      other.emplace(path);
    } catch (const InputError&) {
      missing_ = fmt::format("the file '{}' is missing or unreadable", linked);
      return std::nullopt;
    }
    return follow_links(*other, object, depth + 1);
  }
  const Id dataset(H5Dopen2(file.id(), name.c_str(), H5P_DEFAULT));
  if (!dataset) {
    missing_ = fmt::format("'{}' has no dataset {}", file.path().string(), name);
    return std::nullopt;
  }
  // A soft link, or one of the groups above it, may have led to another file.
  const fs::path path = text_of([&](char* text, std::size_t size) { return H5Fget_name(dataset.get(), text, size); });
  std::error_code missing;
  if (fs::equivalent(path, file.path(), missing)) return FrameRun{file.path(), name};
  files_.insert(path);
  return FrameRun{path, text_of([&](char* text, std::size_t size) { return H5Iget_name(dataset.get(), text, size); })};
}

std::optional<FrameRun> NxmxFrames::source_of(const hdf5::Reader& owner, hid_t properties, std::size_t mapping) {
  const std::string file =
      text_of([&](char* text, std::size_t size) { return H5Pget_virtual_filename(properties, mapping, text, size); });
  const std::string name =
      text_of([&](char* text, std::size_t size) { return H5Pget_virtual_dsetname(properties, mapping, text, size); });
  if (file == ".") return follow_links(owner, name);
  const fs::path path = *files_.insert(locate(owner.path(), file)).first;
  if (fs::exists(path)) return follow_links(hdf5::Reader(path), name);
  missing_ = fmt::format("the source file '{}' is missing", file);
  return std::nullopt;
}

bool NxmxFrames::add_dataset(const NxmxMaster& master, const std::string& name) {
  std::optional<FrameRun> run = follow_links(master, name);
  if (!run) return false;
  if (run->file != path_) files_.insert(fs::absolute(run->file));  // A journal's fingerprint has this name too.
  const hdf5::Reader file(run->file);
  const hdf5::Shape shape = file.shape(run->dataset);
  if (shape.size() != 3 && (shape.size() != 4 || shape[1] != std::max<std::size_t>(master.channels.size(), 1)))
    master.fail(name, "expected the dimensions frames, rows and columns, or frames, channels, rows and columns");
  const std::size_t height = shape[shape.size() - 2], width = shape.back();
  if (shape[0] > max_frames - size_ || std::max(width, height) > 1 << 16 || width * height > bragg::max_pixels ||
      width * height == 0) {
    master.fail(name, "there must be at most 2^22 frames of 1 to 2^28 pixels, and at most 65536 each way");
  }
  if (size_ == 0) std::tie(width_, height_) = std::pair(static_cast<int>(width), static_cast<int>(height));

  // A detector's data files say which frames they hold, so one that ends early does not renumber the rest.
  if (file.has_attribute(run->dataset, "image_nr_low")) {
    const double number = file.numbers_attribute(run->dataset, "image_nr_low")[0];
    if (!first_number_) first_number_ = number - static_cast<double>(size_);
    if (number > *first_number_ + static_cast<double>(size_))
      master.fail(name, fmt::format("it starts at frame {}, but only {} frames come before it", number, size_));
  }
  const std::size_t channel = shape.size() == 4 ? master.channel : 0;
  if (is_virtual(properties_of(file, run->dataset))) {
    const std::size_t end = size_ + shape[0];
    if (add_virtual_sources(file, run->dataset, shape[0], channel)) return size_ == end;
    require_whole(file, run->dataset, 0);
  }
  if (shape[0] > 0) runs_.push_back({run->file, run->dataset, size_, shape[0], 0, channel});
  size_ += shape[0];
  return true;
}

/// False unless every source plainly holds whole frames.
bool NxmxFrames::add_virtual_sources(const hdf5::Reader& owner, const std::string& name, std::size_t count,
                                     std::size_t channel) {
  const Id properties = properties_of(owner, name);
  std::size_t mappings = 0;
  H5Pget_virtual_count(properties.get(), &mappings);
  std::vector<FrameRun> runs;
  std::map<std::size_t, std::string> gaps;  // By their first frame.
  for (std::size_t i = 0; i < mappings; ++i) {
    const auto to = whole_frames(Id(H5Pget_virtual_vspace(properties.get(), i)), width_, height_);
    if (!to) return false;
    if (channel < to->first_channel || channel >= to->first_channel + to->channels) continue;
    const std::optional<FrameRun> run = source_of(owner, properties.get(), i);
    if (!run) {
      gaps[to->first] = missing_;
      continue;
    }
    const hdf5::Reader source(run->file);
    const hdf5::Shape shape = source.shape(run->dataset);
    const Id selection(H5Pget_virtual_srcspace(properties.get(), i));
    const std::optional<WholeFrames> from = H5Sget_select_type(selection.get()) == H5S_SEL_ALL
                                                ? WholeFrames{.channels = shape.size() == 4 ? shape[1] : 1}
                                                : whole_frames(selection, width_, height_);
    if (!from || from->channels != to->channels || shape.size() < 3 || shape.size() > 4 ||
        is_virtual(properties_of(source, run->dataset))) {
      return false;
    }
    const std::size_t present = std::min(to->count, shape[0] - std::min(shape[0], from->first));
    if (present < to->count) gaps[to->first + present] = fmt::format("'{}' ends early", run->file.string());
    if (present > 0) {
      runs.push_back({run->file, run->dataset, size_ + to->first, present, from->first,
                      from->first_channel + channel - to->first_channel});
    }
  }
  std::ranges::sort(runs, {}, &FrameRun::first);
  std::size_t found = 0;
  const auto cause = [&] {
    return gaps.contains(found) ? gaps[found] : fmt::format("no source file holds frame {}", size_ + found + 1);
  };
  for (const FrameRun& run : runs) {
    if (run.first != size_ + found) owner.fail(name, cause());
    found += run.count;
  }
  if (found < count) missing_ = cause();
  runs_.insert(runs_.end(), runs.begin(), runs.end());
  size_ += std::min(found, count);
  return true;
}

/// For frames that HDF5 puts together: it would fill in whatever is missing, in silence.
void NxmxFrames::require_whole(const hdf5::Reader& file, const std::string& name, int depth) {
  const hdf5::Shape shape = file.shape(name);
  const Id dataset(H5Dopen2(file.id(), name.c_str(), H5P_DEFAULT)), properties(H5Dget_create_plist(dataset.get()));
  if (!is_virtual(properties)) {
    if (!has_every_chunk(dataset, properties, shape))
      file.fail(name, "a part of this source of the frames was never written");
    if (!hdf5::has_sound_chunks(dataset.get())) file.fail(name, "this source of the frames cannot be unpacked");
    return;
  }
  if (depth == max_nesting) file.fail(name, "virtual datasets are nested more than four deep");
  std::size_t mappings = 0;
  H5Pget_virtual_count(properties.get(), &mappings);
  std::set<std::pair<fs::path, std::string>> checked;
  std::map<std::size_t, std::int64_t> steps{{0, 0}};  // Of the mapped pixels, from one frame to the next.
  bool is_strided = false;
  for (std::size_t i = 0; i < mappings; ++i) {
    const std::optional<FrameRun> run = source_of(file, properties.get(), i);
    if (!run) file.fail(name, missing_);
    const hdf5::Reader source(run->file);
    if (checked.emplace(run->file, run->dataset).second) require_whole(source, run->dataset, depth + 1);
    const Id from(H5Pget_virtual_srcspace(properties.get(), i)), to(H5Pget_virtual_vspace(properties.get(), i));
    const hssize_t points = H5Sget_select_npoints(to.get());
    std::array<hsize_t, H5S_MAX_RANK> first{}, last{};
    if (H5Sget_select_type(from.get()) != H5S_SEL_ALL) H5Sget_select_bounds(from.get(), first.data(), last.data());
    if (points > 0 && (std::cmp_less(source.size(run->dataset), points) ||
                       last[0] >= std::max<std::size_t>(source.shape(run->dataset).at(0), 1)))
      source.fail(run->dataset, "this source has fewer frames than are mapped from it");
    if (points <= 0 || H5Sget_select_bounds(to.get(), first.data(), last.data()) < 0) continue;
    std::array<hsize_t, H5S_MAX_RANK> start{}, stride{}, count{}, block{};
    if (H5Sget_select_type(to.get()) == H5S_SEL_HYPERSLABS && H5Sis_regular_hyperslab(to.get()) > 0)
      H5Sget_regular_hyperslab(to.get(), start.data(), stride.data(), count.data(), block.data());
    is_strided = is_strided || (count[0] > 1 && stride[0] > block[0]);
    const auto each = points / static_cast<std::int64_t>(last[0] - first[0] + 1);
    steps[first[0]] += each;
    steps[last[0] + 1] -= each;
  }
  for (const auto& [frame, step] : steps) {  // With strides, a frame without a source shows by its fill value.
    if (!is_strided && frame > 0 && frame < shape[0] && step != 0)
      file.fail(name, fmt::format("its sources do not cover frames {} and {} alike, so a part of one is missing", frame,
                                  frame + 1));
  }
}

}  // namespace ewald::io
