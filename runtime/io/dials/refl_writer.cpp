#include "runtime/io/dials/refl_writer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <msgpack/pack.hpp>
#include <stdexcept>

namespace ewald::io {
namespace {

using Packer = msgpack::packer<std::ostream>;

Packer& pack_text(Packer& packer, std::string_view text) {
  return packer.pack_str(text.size()).pack_str_body(text.data(), text.size());
}

/// Through a mapping, since reading would copy the bytes once more.
void copy(int from, std::size_t bytes, std::ostream& out) {
  // Each unmapping interrupts every core that the process runs on, but what is mapped counts as its memory.
  const std::size_t window = bytes < std::size_t{128} << 20 ? 2 << 20 : 32 << 20;
  for (std::size_t first = 0; first < bytes && out; first += window) {
    const std::size_t size = std::min(window, bytes - first);
    void* const piece = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, from, static_cast<off_t>(first));
    if (piece == MAP_FAILED) return out.setstate(std::ios::badbit);
    out.write(static_cast<const char*>(piece), static_cast<std::streamsize>(size));
    munmap(piece, size);
  }
}

}  // namespace

void ReflWriter::write(std::uint64_t first_row, const ReflRows& rows) {
  {
    const std::scoped_lock lock(mutex_);
    while (spools_.size() < rows.columns().size()) {
      const ReflRows::Column& column = rows.columns()[spools_.size()];
      const std::filesystem::path folder =
          file_.destination().empty() ? std::filesystem::temp_directory_path() : file_.destination().parent_path();
      spools_.push_back(
          {column.name, column.type, column.bytes.size() / rows.count(), std::make_unique<NamelessFile>(folder)});
    }
  }
  for (std::size_t i = 0; i < rows.columns().size(); ++i) {
    const std::vector<char>& bytes = rows.columns()[i].bytes;
    const std::uint64_t start = first_row * spools_[i].row_bytes;
    if (start + bytes.size() > UINT32_MAX)
      throw std::runtime_error("a column of a .refl file cannot exceed 4 GiB; process fewer frames at once");
    if (!spools_[i].file->write(start, bytes.data(), bytes.size()))
      throw std::runtime_error(file_.target().string() + ": writing failed; is the disk full?");
  }
}

void ReflWriter::close(std::span<const std::string> identifiers) {
  file_.write([&](std::ostream& out) {
    Packer packer(out);
    pack_text(packer.pack_array(3), "dials::af::reflection_table").pack_int(1).pack_map(3);
    pack_text(packer, "identifiers").pack_map(identifiers.size());
    for (std::size_t i = 0; i < identifiers.size(); ++i) pack_text(packer.pack_uint64(i), identifiers[i]);
    pack_text(packer, "nrows").pack_uint64(rows_);
    pack_text(packer, "data").pack_map(spools_.size());
    for (Spool& spool : spools_) {
      pack_text(packer, spool.name).pack_array(2);
      pack_text(packer, spool.type).pack_array(2).pack_uint64(rows_).pack_bin(rows_ * spool.row_bytes);
      copy(spool.file->descriptor(), rows_ * spool.row_bytes, out);
      spool.file.reset();  // The next column can have its room.
    }
  });
}

}  // namespace ewald::io
