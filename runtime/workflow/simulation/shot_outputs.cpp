#include "runtime/workflow/simulation/shot_outputs.hpp"

#include <fmt/format.h>
#include <md5.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>

#include "runtime/io/abandoned_drafts.hpp"
#include "runtime/io/cases/result_file.hpp"
#include "runtime/io/cases/shot_picture.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/toml_table.hpp"

namespace ewald::simulate {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_digests = 1024;

using FileIdentity = std::pair<dev_t, ino_t>;

std::optional<FileIdentity> identity_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

/// Changes whenever the file is written or replaced. Empty if it is no regular file.
std::string stamp_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

/// The case and its side files, without reading those.
std::vector<fs::path> inputs_of(const fs::path& case_file) {
  std::vector<fs::path> inputs = identity_of(case_file) ? files_named_in(case_file) : std::vector<fs::path>();
  inputs.insert(inputs.begin(), case_file);
  return inputs;
}

void prepare_folder(const fs::path& folder, bool resumes) {
  const auto start = fs::file_time_type::clock::now();
  std::error_code failure;
  if (fs::exists(folder, failure) && !fs::is_directory(folder, failure)) {
    throw InputError(folder.string() + ": with several cases, outputs go into a folder, and this is a file");
  }
  fs::create_directories(folder, failure);
  if (!failure && access(folder.c_str(), W_OK | X_OK) != 0) failure.assign(errno, std::generic_category());
  if (failure) throw InputError(fmt::format("{}: cannot be written: {}", folder.string(), failure.message()));
  if (resumes) remove_abandoned_drafts(folder, start);
}

}  // namespace

std::vector<std::string> output_names(const std::vector<std::string>& case_files) {
  std::vector<std::string> names(case_files.size());
  std::ranges::transform(case_files, names.begin(),
                         [](const std::string& file) { return fs::path(file).stem().string(); });
  const std::size_t stems = std::set(names.begin(), names.end()).size();
  if (stems == names.size()) return names;

  const auto folder_of = [](const std::string& file) { return fs::absolute(file).lexically_normal().parent_path(); };
  fs::path common = folder_of(case_files[0]);
  for (const std::string& file : case_files) {
    while (*folder_of(file).lexically_relative(common).begin() == "..") common = common.parent_path();
  }
  std::map<std::string, std::size_t> owners;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const fs::path folder = folder_of(case_files[i]).lexically_relative(common);
    names[i] = (stems == 1 && folder != "." ? folder : (folder / names[i]).lexically_normal()).generic_string();
    std::ranges::replace(names[i], '/', '_');
    const auto [owner, is_new] = owners.emplace(names[i], i);
    if (!is_new) {
      throw InputError(fmt::format("{} and {} would both be written as '{}'; give each case once, and rename one",
                                   case_files[owner->second], case_files[i], names[i]));
    }
  }
  return names;
}

ShotOutputs::ShotOutputs(std::vector<std::string> case_files, OutputFolders folders,
                         const std::function<void(const fs::path&)>& on_input)
    : cases_(std::move(case_files)), folders_(std::move(folders)) {
  std::set<FileIdentity> inputs;
  for (const std::string& case_file : cases_) {
    for (const fs::path& input : inputs_of(case_file)) {
      if (!stamps_.contains(input)) stamps_[input] = stamp_of(input);
      const std::optional<FileIdentity> identity = identity_of(input);
      if (identity && inputs.insert(*identity).second) on_input(input);
    }
  }
  if (folders_.results.empty() && folders_.pictures.empty()) return;

  names_ = output_names(cases_);
  const auto refuse_input = [&](const fs::path& output) {
    const std::optional<FileIdentity> identity = identity_of(output);
    if (identity && inputs.contains(*identity)) {
      throw InputError(output.string() + ": this is an input; give the outputs another folder");
    }
  };
  for (std::size_t number = 0; number < cases_.size(); ++number) {
    if (!folders_.results.empty()) refuse_input(result_file(number));
    if (!folders_.pictures.empty()) refuse_input(picture_file(number));
  }
  for (const fs::path& folder : {folders_.results, folders_.pictures}) {
    if (!folder.empty()) prepare_folder(folder, folders_.resume);
  }
}

std::string ShotOutputs::digest_of(std::size_t number) {
  std::array<char, MD5_DIGEST_STRING_LENGTH> digits{};
  std::string all;
  if (digests_.size() > max_digests) digests_.clear();
  for (const fs::path& input : inputs_of(cases_[number])) {
    std::string& digest = digests_[input];
    if (digest.empty() && identity_of(input) && MD5File(input.c_str(), digits.data()) != nullptr)
      digest = digits.data();
    if (digest.empty() || stamp_of(input) != stamps_[input]) return {};
    all += digest;
  }
  return MD5Data(reinterpret_cast<const std::uint8_t*>(all.data()), all.size(), digits.data());
}

std::optional<double> ShotOutputs::finished(std::size_t number) {
  const std::string digest = folders_.resume && !names_.empty() ? digest_of(number) : "";
  if (digest.empty()) return std::nullopt;
  if (!folders_.pictures.empty()) {
    const std::string note = io::read_png_note(picture_file(number));
    if (!note.starts_with(digest)) return std::nullopt;
    if (folders_.results.empty()) return parse_real(note.substr(digest.size()));
  }
  return target_of_result(result_file(number), digest);
}

void ShotOutputs::write(std::size_t number, const Case& given, const diffraction::Result& result) {
  if (names_.empty()) return;
  const std::string digest = digest_of(number);
  if (!folders_.results.empty()) {
    OutputFile file(result_file(number), FileKind::simulated_shot);
    write_result(file, given, result, digest);
    file.commit();
  }
  if (!folders_.pictures.empty()) {
    OutputFile file(picture_file(number), FileKind::picture);
    const double target = result.likelihood ? result.likelihood->target : 0;
    io::write_png(file, draw(given.shot, result.image.span()), fmt::format("{} {}", digest, target));
    file.commit();
  }
}

}  // namespace ewald::simulate
