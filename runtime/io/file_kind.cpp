#include "runtime/io/file_kind.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/text/spelling.hpp"

namespace ewald {
namespace {

namespace fs = std::filesystem;
using enum FileKind;

struct Description {
  FileKind kind;
  std::string_view text;
  std::string_view extensions;  // Each is followed by a space.
};

constexpr std::string_view hdf5 = ".h5 .hdf5 .hdf .nxs ", json = ".json ", csv = ".csv ", mtz = ".mtz ";
constexpr Description descriptions[] = {
    {unknown, "a file that Ewald did not write", ".pdb .cif .mmcif .ent .toml .geom .gz .bz2 .zip .xz .pdf .svg .jpg "},
    {frames, "detector frames", ".cbf .img .smv .mccd .osc .sfrm .tif .tiff "},
    {simulated_frames, "simulated frames (HDF5)", hdf5},
    {simulated_cbf, "a simulated frame (CBF)", ".cbf "},
    {simulated_shot, "a simulated shot (HDF5)", hdf5},
    {observations, "observations (HDF5)", hdf5},
    {checkpoint, "a checkpoint (HDF5)", hdf5},
    {grid_input, "an input of ewald-grid (HDF5)", hdf5},
    {grid_output, "a result of ewald-grid (HDF5)", hdf5},
    {grid_dump, "a dump of a grid call", ""},
    {experiments, "an experiment list (.expt)", ".expt .json "},
    {refl, "a reflection table for DIALS (.refl)", ".refl .mpack "},
    {merged_mtz, "merged intensities (MTZ)", mtz},
    {unmerged_mtz, "unmerged intensities (MTZ)", mtz},
    {calculated_mtz, "calculated structure factors (MTZ)", mtz},
    {map, "a CCP4 map", ".map .ccp4 .mrc "},
    {spots_csv, "a table of spots (CSV)", csv},
    {reflections_csv, "a table of reflections (CSV)", csv},
    {merged_csv, "merged intensities (CSV)", csv},
    {shells_csv, "merging statistics (CSV)", csv},
    {scales_csv, "a table of scales (CSV)", csv},
    {shots_csv, "a table of refined shots (CSV)", csv},
    {factors_csv, "calculated structure factors (CSV)", csv},
    {timings_csv, "a table of timings (CSV)", csv},
    {report, "an HTML report", ".html .htm "},
    {picture, "a PNG picture", ".png "},
    {graph, "a task graph (DOT)", ".dot .gv "},
    {statistics, "a run's statistics (JSON)", json},
    {trace, "a trace (JSON)", json},
    {settings, "saved settings (JSON)", json},
    {node, "the description of a node (JSON)", json},
    {summary, "a summary (JSON)", json},
    {xds_ascii, "unmerged intensities (XDS_ASCII)", ".hkl .ahkl "},
    {crystfel_stream, "a stream for CrystFEL", ".stream "},
};

/// How Ewald's text files start, without their blanks. A released version's line must stay.
constexpr std::pair<std::string_view, FileKind> text_starts[] = {
    {"frame,panel,x,y,intensity,pixels", spots_csv},
    {"frame,panel,h,k,l,x,y,d,dpsi,", reflections_csv},
    {"sweep,frame,panel,h,k,l,x,y,z,phi,zeta,", reflections_csv},
    {"h,k,l,d,intensity,sigma,n", merged_csv},
    {"h,k,l,d,intensity,sigma,hessian_sigma,", merged_csv},
    {"d_max,d_min,observations,unique,", shells_csv},
    {"frame,flux,scale,b_factor", scales_csv},
    {"frame,crystal,verdict,", shots_csv},
    {"h,k,l,re,im", factors_csv},
    {"policy,cpus,gpus,", timings_csv},
    {R"({"__id__":"ExperimentList","ewald_version")", experiments},
    {R"({"version":1,"program":)", statistics},
    {R"({"version":1,"sched":)", settings},
    {R"({"version":1,"cores":)", node},
    {R"({"version":1,"frames":)", summary},
    {R"({"version":1,"bravais":)", summary},
    {R"({"version":1,"laue_group":)", summary},
    {"!FORMAT=XDS_ASCIIMERGE=FALSEFRIEDEL'S_LAW=TRUE!OUTPUT_FILE=XDS_ASCII.HKLWRITER=Ewald", xds_ascii},
    {"!FORMAT=XDS_ASCIIMERGE=FALSEFRIEDEL'S_LAW=FALSE!OUTPUT_FILE=XDS_ASCII.HKLWRITER=Ewald", xds_ascii},
    {"CrystFELstreamformat2.3GeneratedbyEwald", crystfel_stream},
    {"digraphewald{", graph},
    {"ewald-grid-dump", grid_dump},
    {"{HEADER_BYTES=", frames},
};

constexpr std::pair<std::string_view, FileKind> hdf5_formats[] = {{"ewald-simulate", simulated_shot},
                                                                  {"ewald-observations", observations},
                                                                  {"ewald-refine-checkpoint", checkpoint},
                                                                  {"ewald-grid-input", grid_input},
                                                                  {"ewald-grid-output", grid_output}};

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// A little-endian number, or 0 past the end.
template <class T>
T number_at(std::string_view bytes, std::size_t at) {
  T number = 0;
  if (at + sizeof number <= bytes.size()) std::memcpy(&number, &bytes[at], sizeof number);
  return number;
}

/// Fewer bytes at the end of the file.
std::string bytes_at(std::ifstream& file, std::uint64_t offset, std::size_t count) {
  std::string bytes(count, '\0');
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

/// By the attributes of the root group. Ewald writes version 0 of the superblock and version 1 of object headers, which
/// sections II.A and IV.A of the HDF5 File Format Specification describe.
FileKind kind_of_hdf5(std::ifstream& file, std::string_view start) {
  constexpr std::uint16_t attribute = 0x0C, continuation = 0x10;
  constexpr std::size_t max_blocks = 64, max_block_bytes = 1 << 17, message_head = 8, name_offset = 8;
  if (number_at<std::uint8_t>(start, 8) != 0) return frames;
  const auto root = number_at<std::uint64_t>(start, 64);
  std::vector<std::pair<std::uint64_t, std::uint64_t>> blocks{
      {root + 16, number_at<std::uint32_t>(bytes_at(file, root, 16), 8)}};
  for (std::size_t i = 0; i < std::min(blocks.size(), max_blocks); ++i) {
    const std::string block = bytes_at(file, blocks[i].first, std::min(blocks[i].second, max_block_bytes));
    for (std::size_t at = 0; at + message_head <= block.size();) {
      const auto type = number_at<std::uint16_t>(block, at);
      const std::string body = block.substr(at + message_head, number_at<std::uint16_t>(block, at + 2));
      at += message_head + body.size();
      if (type == continuation)
        blocks.emplace_back(number_at<std::uint64_t>(body, 0), number_at<std::uint64_t>(body, 8));
      if (type != attribute || body.size() < name_offset) continue;
      const std::string_view name = body.c_str() + name_offset;
      if (name == "ewald_version") return simulated_frames;
      for (const auto& [format, kind] : hdf5_formats) {
        if (name == "format" && holds(body, format)) return kind;
      }
    }
  }
  return frames;
}

/// Other programs keep the title of a file that they change, but put their own line at the top of its history.
FileKind kind_of_mtz(std::ifstream& file, std::string_view start) {
  constexpr std::size_t record = 80;
  const auto word = number_at<std::int32_t>(start, 4);
  const std::uint64_t header_word = word == -1 ? number_at<std::uint64_t>(start, 12) : word;
  const std::string header = bytes_at(file, 4 * (header_word - 1), 1 << 20);
  const std::size_t history = header.find("MTZHIST");
  if (history != std::string::npos && !holds(header.substr(history, 2 * record), "From ewald")) return unknown;
  if (holds(header, "TITLE Merged by Ewald")) return merged_mtz;
  if (holds(header, "TITLE Scaled by Ewald")) return unmerged_mtz;
  return holds(header, "TITLE Calculated by Ewald") ? calculated_mtz : unknown;
}

/// DIALS keeps the identifiers of a table that it changes, but sorts its columns. Ewald's first is `id`.
FileKind kind_of_refl(std::ifstream& file) {
  constexpr std::string_view key = "\244data";
  constexpr std::size_t piece_bytes = 1 << 16;
  for (std::size_t offset = 0;; offset += piece_bytes - key.size()) {  // Past the identifiers.
    const std::string piece = bytes_at(file, offset, piece_bytes);
    if (const std::size_t columns = piece.find(key); columns != std::string::npos) {
      const std::string first = bytes_at(file, offset + columns + key.size(), 6);
      return first == "\x80" || holds(first, "\242id") ? refl : unknown;
    }
    if (piece.size() < piece_bytes) return unknown;
  }
}

}  // namespace

FileKind kind_of(const fs::path& file) {
  std::error_code missing;
  if (!fs::is_regular_file(file, missing) || fs::file_size(file, missing) == 0) return empty;
  std::ifstream stream(file, std::ios::binary);
  const std::string start = bytes_at(stream, 0, 1024);
  if (start.starts_with("\x89HDF")) return kind_of_hdf5(stream, start);
  if (start.starts_with("MTZ ")) return kind_of_mtz(stream, start);
  if (start.starts_with("\x93\273dials::af::reflection_table")) return kind_of_refl(stream);
  if (start.starts_with("\x89PNG")) return holds(start, "Ewald picture") ? picture : unknown;
  if (start.starts_with("###CBF: VERSION 1.5, simulated by Ewald")) return simulated_cbf;
  if (holds(start, "###CBF") || start.starts_with("II*") || start.starts_with({"MM\0*", 4})) return frames;
  if (holds(start, R"(<meta name="ewald-report-version")")) return report;
  if (holds(start, "MAP ") && holds(start, "Calculated by Ewald")) return map;
  std::string text = start;
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  for (const auto& [own, kind] : text_starts) {
    if (text.starts_with(own)) return kind == statistics && holds(text, "\"items_in_flight\"") ? trace : kind;
  }
  return unknown;
}

std::string_view description_of(FileKind kind) {
  const auto* const found = std::ranges::find(descriptions, kind, &Description::kind);
  return found == std::end(descriptions) ? "a working file" : found->text;
}

bool names_other_format(const fs::path& name, FileKind kind) {
  if (kind <= state || !name.has_extension()) return false;
  const std::string extension = folded(name.extension().string()) + ' ';
  bool is_known = false;
  for (const Description& description : descriptions) {
    if (!holds(description.extensions, extension)) continue;
    if (description.kind == kind) return false;
    is_known = true;
  }
  return is_known;
}

}  // namespace ewald
