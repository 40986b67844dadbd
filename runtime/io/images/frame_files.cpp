#include "runtime/io/images/frame_files.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "runtime/io/images/image_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;

/// The name less the number that ends it, and that number or -1. Older programs have it as the extension.
std::pair<std::string, std::int64_t> split_number(const fs::path& path) {
  const fs::path name = base_name(path);
  const bool ends_in_number =
      name.has_extension() && name.extension().string().find_first_not_of(".0123456789") == std::string::npos;
  const std::string stem = ends_in_number ? name : name.stem();
  const std::size_t digits = stem.find_last_not_of("0123456789") + 1;
  std::int64_t number = -1;
  std::from_chars(stem.data() + digits, stem.data() + stem.size(), number);
  return {stem.substr(0, digits), number <= INT32_MAX ? number : -1};
}

void require_access(const fs::path& path, int mode) {
  if (access(path.c_str(), mode) != 0) throw InputError(fmt::format("{}: {}", path.string(), std::strerror(errno)));
}

std::vector<fs::path> images_in(const fs::path& folder) {
  require_access(folder, R_OK | X_OK);
  std::vector<std::pair<std::pair<std::string, std::int64_t>, fs::path>> keyed;
  for (const std::string_view extensions : {".cbf", ".img .smv"}) {
    if (!keyed.empty()) break;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string own = folded(base_name(entry.path()).extension().string());
      // macOS leaves a hidden file beside each one that it copies.
      if (own.size() == 4 && extensions.find(own) != std::string::npos &&
          !entry.path().filename().string().starts_with("._"))
        keyed.emplace_back(split_number(entry.path()), entry.path());
    }
  }
  if (keyed.empty()) throw InputError(folder.string() + ": this folder holds no .cbf, .img or .smv files");
  std::ranges::sort(keyed);
  std::vector<fs::path> files(keyed.size());
  std::ranges::transform(keyed, files.begin(), [](const auto& own) { return own.second; });
  return files;
}

/// Equal for two names of one file in one folder, packed or not.
std::string key_of(const FrameFile& file) {
  std::error_code ignored;
  return fs::canonical(file.path, ignored).parent_path() / base_name(file.path);
}

/// A pattern such as run*.h5 takes in the files that a master links to. One with a geometry is a master itself.
std::vector<FrameFile> open_but_data_files(const std::vector<fs::path>& paths, const GeometryOverrides& overrides) {
  std::vector<FrameFile> files;
  std::vector<std::pair<fs::path, std::string>> failures;
  std::set<fs::path> linked;
  std::error_code ignored;
  for (const fs::path& path : paths) {
    try {
      const FrameFile& file = files.emplace_back(path, overrides);
      if (!file.master) continue;
      for (const fs::path& other : file.master->frames.files()) linked.insert(fs::canonical(other, ignored));
    } catch (const InputError& error) {
      failures.emplace_back(path, error.what());
    }
  }
  linked.erase(fs::path());
  for (const auto& [path, cause] : failures) {
    if (!linked.contains(fs::canonical(path, ignored))) throw InputError(cause);
  }
  std::erase_if(files, [&](const FrameFile& file) {
    return file.master && !file.master->geometry && linked.contains(fs::canonical(file.path, ignored));
  });
  return files;
}

}  // namespace

MasterContents::MasterContents(const NxmxMaster& master, const GeometryOverrides& overrides)
    : frames(master), states_least_value(master.detector_field({"underload_value"}).has_value()) {
  if (constexpr char name[] = "ewald_sampled_frames"; master.has_attribute(master.data, name)) {
    const double count = master.numbers_attribute(master.data, name).at(0);
    if (count >= 1 && count <= INT32_MAX) sampled_frames = static_cast<std::size_t>(count);
  }
  try {
    module_layout = read_module_layout(master, frames.width(), frames.height());
    geometry.emplace(master, frames.size(), frames.width(), frames.height(), overrides);
  } catch (const InputError& error) {
    geometry_error = error.what();
  }
  try {
    scans = read_scans(master, frames.size());
  } catch (const InputError& error) {
    scan_error = error.what();
  }
}

FrameFile::FrameFile(fs::path name, const GeometryOverrides& overrides) : path(std::move(name)) {
  require_access(path, R_OK);
  if (is_hdf5(path)) master = std::make_shared<MasterContents>(NxmxMaster(path), overrides);
}

std::int64_t FrameFile::number_of(std::size_t index) const {
  return master ? static_cast<std::int64_t>(index) + 1 : split_number(path).second;
}

std::vector<std::int32_t> FrameFile::pixels(std::size_t index) const {
  try {
    if (!master) return read_plain_image(path).pixels;
    if (index < master->frames.size()) return master->frames.first_rows(index, master->frames.height());
    return {};
  } catch (const InputError&) {
    return {};
  }
}

std::optional<HeaderGeometry> FrameFile::header_geometry(std::size_t index, const GeometryOverrides& overrides) const {
  try {
    if (!master) return read_image_header(path)->geometry(overrides);
    if (!master->geometry) return std::nullopt;
    return HeaderGeometry{master->geometry->beam(index), *master->geometry->detector(index)};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<FrameFile> open_frame_files(const std::vector<fs::path>& names, const GeometryOverrides& overrides,
                                        std::vector<std::string>& notes) {
  std::vector<fs::path> paths;
  for (const fs::path& name : names) {
    if (base_name(name).extension() == ".expt")
      throw InputError(name.string() + ": give an experiment list with --experiment");
    std::error_code ignored;
    std::ranges::copy(fs::is_directory(name, ignored) ? images_in(name) : std::vector{name}, std::back_inserter(paths));
  }

  std::vector<FrameFile> files;
  std::set<std::string> keys;
  std::map<fs::path, std::size_t> series;
  std::vector<fs::path> repeats;
  const NxmxGeometry* previous = nullptr;
  for (FrameFile& file : open_but_data_files(paths, overrides)) {
    if (!keys.insert(key_of(file)).second) {
      repeats.push_back(file.path);
      continue;
    }
    const fs::path name = file.master ? file.path : file.path.parent_path() / (split_number(file.path).first + '#');
    file.series = series.emplace(name, series.size()).first->second;
    if (file.master && file.master->geometry) {
      if (previous != nullptr) file.master->geometry->share_detector(*previous);
      previous = &*file.master->geometry;
    }
    files.push_back(std::move(file));
  }
  if (!repeats.empty()) {
    notes.push_back(fmt::format("{} files repeat the frames of others, and are left out; the first is {}",
                                repeats.size(), repeats[0].string()));
  }
  return files;
}

}  // namespace ewald::io
