#include "runtime/io/refine/checkpoint_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/io/digests.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"

namespace ewald::refine {
namespace {

constexpr char format_name[] = "ewald-refine-checkpoint";
constexpr int version = 2;

/// HDF5 does not notice a changed number.
std::string checksum_of(std::span<const double> fits, std::span<const double> search) {
  return fmt::format("{:016x}{:016x}", hash_of(std::as_bytes(fits)), hash_of(std::as_bytes(search)));
}

/// It has the sampled model's fits, with fewer values and figures for each shot.
namespace version_1 {

constexpr std::size_t numbers = 46, values = 13;

ShotFit fit_of(std::span<const double> given) {
  // Where its runs of numbers start among today's, and how long they are.
  constexpr std::array<std::pair<int, int>, 8> runs{
      {{0, 11}, {14, 5}, {22, values}, {48, 9}, {75, 2}, {79, 2}, {81, 2}, {85, 2}}};
  std::vector<double> all = ShotFit{}.numbers();
  for (const auto& [start, count] : runs) {
    std::copy_n(given.begin(), count, all.begin() + start);
    given = given.subspan(count);
  }
  if (all[0] >= static_cast<double>(Verdict::poor_fit)) ++all[0];  // It lacks that verdict.
  ShotFit fit = ShotFit::of_numbers(all);
  if (!fit.has_model()) return fit;
  CrystalFit& crystal = fit.crystal;
  crystal.domain_covariance = 1 / (diffraction::round_peak_precision * std::pow(crystal.domain_size, 2)) * Mat3{};
  crystal.mosaic_covariance = std::pow(crystal.mosaic_spread_deg * degree, 2) / 3 * Mat3{};
  return fit;
}

/// What all shots share comes first, and then the values of each.
std::vector<double> point_of(std::span<const double> given, std::size_t shots) {
  if (given.empty()) return {};
  if (given.size() < shots * values) throw InputError("it is damaged");
  const std::size_t shared = given.size() - shots * values;
  std::vector<double> point(shared + shots * value::count);
  std::copy_n(given.begin(), shared, point.begin());
  for (std::size_t shot = 0; shot < shots; ++shot)
    std::copy_n(&given[shared + shot * values], values, &point[shared + shot * value::count]);
  return point;
}

}  // namespace version_1

}  // namespace

void write_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint, std::uint64_t fingerprint) {
  std::vector<double> fits, search{1.0 * checkpoint.search.rounds, 1.0 * checkpoint.search.evaluations};
  for (const ShotFit& fit : checkpoint.fits) std::ranges::copy(fit.numbers(), std::back_inserter(fits));
  std::ranges::copy(checkpoint.search.point, std::back_inserter(search));
  OutputFile output(file, FileKind::checkpoint);
  {
    const std::scoped_lock lock(io::hdf5_mutex());
    hdf5::Writer writer(output);
    writer.attribute("/", "format", format_name);
    writer.attribute("/", "version", version);
    writer.attribute("/", "fingerprint", std::to_string(fingerprint));
    writer.attribute("/", "checksum", checksum_of(fits, search));
    writer.write<double>("fits", fits);
    writer.write<double>("search", search);
    writer.close();
  }
  output.commit();
}

Checkpoint read_checkpoint(const std::filesystem::path& file, std::uint64_t fingerprint) {
  const std::scoped_lock lock(io::hdf5_mutex());
  const hdf5::Reader reader(file);
  const auto require = [&](bool holds, const char* cause) {
    if (!holds) throw InputError(fmt::format("{}: {}; run without --resume to start again", file.string(), cause));
  };
  require(reader.has_attribute("/", "format") && reader.text_attribute("/", "format") == format_name,
          "this is no checkpoint of ewald-refine");
  const bool is_version_1 = reader.numbers_attribute("/", "version") == std::vector<double>{1};
  require(is_version_1 || reader.numbers_attribute("/", "version") == std::vector<double>{version},
          "a later version wrote it");
  require(reader.text_attribute("/", "fingerprint") == std::to_string(fingerprint),
          "the options or the input files have changed since it was written");
  const std::size_t most = std::filesystem::file_size(file) / sizeof(double);
  const std::vector<double> fits = reader.read<double>("fits", most), search = reader.read<double>("search", most);
  const std::size_t width = is_version_1 ? version_1::numbers : ShotFit{}.numbers().size();
  const auto is_count = [](double number) { return number >= 0 && number <= 1e6; };
  require(fits.size() % width == 0 && search.size() >= 2 && is_count(search[0]) && is_count(search[1]) &&
              std::ranges::all_of(search, [](double number) { return std::isfinite(number); }),
          "it is damaged");

  Checkpoint checkpoint{
      .search = {{search.begin() + 2, search.end()}, static_cast<int>(search[0]), static_cast<int>(search[1])}};
  try {
    for (std::size_t first = 0; first < fits.size(); first += width) {
      const auto numbers = std::span(fits).subspan(first, width);
      checkpoint.fits.push_back(is_version_1 ? version_1::fit_of(numbers) : ShotFit::of_numbers(numbers));
    }
    if (is_version_1) checkpoint.search.point = version_1::point_of(checkpoint.search.point, checkpoint.fits.size());
  } catch (const InputError& error) {
    require(false, error.what());
  }
  require(reader.text_attribute("/", "checksum") == checksum_of(fits, search), "it is damaged");
  return checkpoint;
}

}  // namespace ewald::refine
