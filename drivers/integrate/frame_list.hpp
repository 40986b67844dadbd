#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drivers/formats/expt.hpp"
#include "drivers/formats/frame_output.hpp"
#include "drivers/formats/nxmx.hpp"
#include "runtime/bragg/detector_refinement.hpp"

namespace ewald::integrate {

/// The frames of a run in the order of their numbers, each with its geometry and its crystals.
class FrameList {
 public:
  struct Options {
    std::filesystem::path experiment;
    std::optional<double> gain;
    bool check_md5 = false;
    std::optional<std::pair<double, double>> trusted_range;
  };

  /// A folder stands for its CBF files, and no names at all for the experiment's images.
  FrameList(const std::vector<std::string>& names, Options options);

  std::size_t size() const { return entries_.size(); }
  /// Also those that they link to.
  std::vector<std::filesystem::path> files() const;
  formats::FrameName name(std::size_t index) const;
  /// The file, and the frame if it has several.
  std::string describe(std::size_t index) const;
  /// What the user should know of how the input was taken.
  const std::vector<std::string>& notes() const { return notes_; }

  /// Looks at the first frame for read noise, unless the trusted range was given. Call it once, before notes().
  void inspect(Engine& engine);
  /// Thread-safe. Whatever is wrong with one frame is a DamagedFrame.
  bragg::Frame read(Engine& engine, std::size_t index) const;
  /// Applies to the frames that are read from now on.
  void move_detector(const bragg::DetectorMove& move) { move_ = move; }

 private:
  struct File {
    std::filesystem::path path;
    std::shared_ptr<const formats::NxmxFile> nxmx;
    std::vector<model::Beam> beams;
    std::shared_ptr<const model::Detector> detector;
  };
  struct Entry {
    std::uint32_t file, index;
    std::int64_t number;
  };
  struct Listing {
    const formats::Experiment* experiment;
    const std::filesystem::path* file;
  };

  void read_experiments();
  void add_file(const std::filesystem::path& path);
  void number_frames();
  std::vector<const formats::Experiment*> experiments_of(const Entry& entry) const;
  bragg::Frame read_entry(Engine& engine, const Entry& entry) const;

  Options options_;
  std::vector<formats::Experiment> experiments_;
  std::map<std::pair<std::string, std::size_t>, std::vector<Listing>> listings_;  // By base name and index.
  std::vector<File> files_;
  std::vector<Entry> entries_;
  std::optional<bragg::DetectorMove> move_;
  bool trusts_negative_pixels_ = false;
  std::shared_ptr<const std::vector<std::uint8_t>> gaps_;
  std::vector<std::string> notes_;
};

}  // namespace ewald::integrate
