// A series' frames as they came, in an NXmx file that grows.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "runtime/io/images/frame_list.hpp"
#include "runtime/io/stream/messages.hpp"

namespace ewald::io::stream {

/// Frames that are processed as they come cannot be sampled at even steps, so their first ones are. The file says how
/// many, and then gives the same results.
inline constexpr std::size_t sampled_stills = 24;

/// Throws InputError for an experiment file or a mask that cannot be read, as far as that shows without a frame.
void check_files_of(const FrameList::Options& options);

/// Throws std::runtime_error if a file of frames cannot grow by so many bytes and leave room for the results.
void require_room(const std::filesystem::path& file, std::size_t size, std::size_t added);

/// The file is whole after each flush. It has HDF5's oldest layout, in which an open file has no mark that would keep
/// readers out after a crash. Thread-safe. Throws std::runtime_error, or InputError for a name that cannot be used.
class Recording {
 public:
  /// The file is a hidden draft beside `path`, which goes with this object unless it is published.
  Recording(const std::filesystem::path& path, const SeriesHeader& header, const PixelFormat& format);
  ~Recording();

  /// Gives the file its name. It never replaces frames.
  void publish();
  /// Throws before the disk is full, which leaves the file whole and room for the results.
  void add(std::size_t frame, std::span<const std::uint8_t> chunk);
  void flush();
  /// `chunk` must have the size that was added.
  void read(std::size_t frame, std::span<std::uint8_t> chunk) const;

  /// What a list would make of a file of so many such frames.
  struct Models {
    bragg::Frame frame;  // Without its image.
    std::optional<FrameList::Sweep> sweep;
    std::optional<std::size_t> sampled_frames;
    std::vector<std::string> notes;
  };
  /// It reads a small file of its own beside `path`, so that a stream and its recording cannot come to differ.
  static Models models_of(Engine& engine, const std::filesystem::path& path, const SeriesHeader& header,
                          const PixelFormat& format, std::span<const std::uint8_t> first_chunk, std::size_t frames,
                          const FrameList::Options& options);

 private:
  class File;
  std::unique_ptr<File> file_;
};

}  // namespace ewald::io::stream
