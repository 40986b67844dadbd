#include "runtime/io/refine/checkpoint_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "runtime/io/digests.hpp"
#include "runtime/io/images/nxmx.hpp"

namespace ewald::refine {
namespace {

constexpr char format_name[] = "ewald-refine-checkpoint";
constexpr int version = 2;

/// HDF5 does not notice a changed number.
std::string checksum_of(std::span<const double> fits, std::span<const double> search) {
  return fmt::format("{:016x}{:016x}", hash_of(std::as_bytes(fits)), hash_of(std::as_bytes(search)));
}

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
  require(reader.numbers_attribute("/", "version") == std::vector<double>{version}, "another version wrote it");
  require(reader.text_attribute("/", "fingerprint") == std::to_string(fingerprint),
          "the options or the input files have changed since it was written");
  const std::size_t most = std::filesystem::file_size(file) / sizeof(double);
  const std::vector<double> fits = reader.read<double>("fits", most), search = reader.read<double>("search", most);
  const std::size_t width = ShotFit{}.numbers().size();
  const auto is_count = [](double number) { return number >= 0 && number <= 1e6; };
  require(fits.size() % width == 0 && search.size() >= 2 && is_count(search[0]) && is_count(search[1]) &&
              std::ranges::all_of(search, [](double number) { return std::isfinite(number); }),
          "it is damaged");

  Checkpoint checkpoint{
      .search = {{search.begin() + 2, search.end()}, static_cast<int>(search[0]), static_cast<int>(search[1])}};
  try {
    for (std::size_t first = 0; first < fits.size(); first += width)
      checkpoint.fits.push_back(ShotFit::of_numbers(std::span(fits).subspan(first, width)));
  } catch (const InputError& error) {
    require(false, error.what());
  }
  require(reader.text_attribute("/", "checksum") == checksum_of(fits, search), "it is damaged");
  return checkpoint;
}

}  // namespace ewald::refine
