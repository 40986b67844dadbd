// The rules of docs/architecture.md.
#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <optional>
#include <set>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;

/// The first two folders of a path from the root.
struct Part {
  std::string layer, folder;

  explicit Part(const fs::path& path) {
    auto step = path.begin();
    layer = (step++)->string();
    if (step != path.end()) folder = step->string();
  }
  bool is_runtime(const char* name) const { return layer == "runtime" && folder == name; }
  int height() const {
    if (layer == "codelets") return 0;
    if (layer == "runtime") return is_engine() || folder == "model" ? 1 : folder == "workflow" ? 3 : 2;
    return layer == "drivers" ? 4 : 5;
  }
  bool is_own() const { return height() < 5 || layer == "tests"; }
  bool is_engine() const { return is_runtime("engine"); }
  bool is_general() const { return is_engine() || (layer == "codelets" && (folder == "core" || folder == "common")); }
  bool is_system() const { return !is_general() && (height() == 0 || (height() == 2 && folder != "io")); }
  fs::path public_header() const { return fs::path("runtime") / folder / (folder + ".hpp"); }
};

std::vector<std::string> includes_of(const fs::path& file) {
  std::vector<std::string> headers;
  std::ifstream text(source_path(file));
  for (std::string line; std::getline(text, line);) {
    const std::size_t open = line.find_first_of("<\"");
    if (line.starts_with("#include") && open != std::string::npos)
      headers.push_back(line.substr(open + 1, line.find_first_of(">\"", open + 1) - open - 1));
  }
  return headers;
}

/// Whether it is its system's public header, or one that this brings along.
bool is_public(const fs::path& header) {
  std::set<fs::path> seen;
  for (std::vector<fs::path> left{Part(header).public_header()}; !left.empty();) {
    const fs::path next = left.back();
    left.pop_back();
    if (!Part(next).is_own() || !seen.insert(next).second) continue;
    for (const std::string& included : includes_of(next)) left.emplace_back(included);
  }
  return seen.contains(header);
}

/// The engine reads the system's files and its own store, and so do these parts of the drivers.
bool opens_only_own_files(const fs::path& file) {
  static const std::set<fs::path> tools{"drivers/cli/report.cpp", "drivers/tune/doctor.cpp", "drivers/tune/process.cpp",
                                        "drivers/tune/sweep/state.cpp"};
  return Part(file).is_engine() || tools.contains(file);
}

/// Why `file` must not include `header`, if it must not.
std::optional<std::string> breach(const fs::path& file, const fs::path& header) {
  static const std::set<fs::path> file_libraries{"fstream", "fcntl.h", "hdf5.h", "runtime/io/hdf5.hpp",
                                                 "png.h",   "zlib.h",  "bzlib.h"};
  static const std::set<std::string> engine_interface{
      "array.hpp",           "arrivals.hpp",    "buffer.hpp",      "engine.hpp",        "future.hpp",
      "input.hpp",           "item.hpp",        "machine.hpp",     "reduction.hpp",     "replay.hpp",
      "statistics.hpp",      "transfer.hpp",    "trace_limit.hpp", "stored_models.hpp", "small_job.hpp",
      "series.hpp",          "ranks.hpp",       "host_loop.hpp",   "host_task.hpp",     "feeders.hpp",
      "ordered_stream.hpp",  "message.hpp",     "over_ranks.hpp",  "prefer_gpus.hpp",   "trace_writer.hpp",
      "transfer_pieces.hpp", "interruption.hpp"};
  const Part from(file), to(header);
  if (header.string().find("..") != std::string::npos) return "paths start at the root";
  if (to.layer.starts_with("starpu") && !from.is_engine()) return "only runtime/engine includes StarPU";
  if ((file_libraries.contains(header) || to.layer == "toml++") && !from.is_runtime("io") &&
      !opens_only_own_files(file))
    return "only runtime/io opens users' files";
  if (!to.is_own()) return {};
  if (to.height() > from.height()) return "it points upwards";
  if (to.layer == "drivers" && to.folder != from.folder && to.folder != "cli" && to.folder != "report")
    return "no driver includes another";
  if (to.is_runtime("io") && from.is_system()) return "a system knows no files";
  if (from.is_general() && !to.is_general()) return "the engine and the common codelets know no science";
  if (to.is_engine() && !from.is_engine() && !engine_interface.contains(header.filename())) {
    return "that header is the engine's own";
  }
  if (!to.is_system() || to.folder == from.folder || from.layer == "drivers") return {};
  if (from.is_runtime("io") || from.is_runtime("workflow")) {
    if (!is_public(header)) return "io and workflow use only runtime/NAME/NAME.hpp of a system, and what that includes";
  } else if (header != to.public_header()) {
    return "one system uses another only through runtime/NAME/NAME.hpp";
  }
  return {};
}

TEST(Layout, TheRulesCatchEachKindOfBreach) {
  EXPECT_TRUE(breach("codelets/grid/a.cpp", "runtime/engine/item.hpp"));
  EXPECT_TRUE(breach("runtime/grid/a.cpp", "drivers/cli/run.hpp"));
  EXPECT_TRUE(breach("runtime/workflow/a.cpp", "drivers/cli/run.hpp"));
  EXPECT_TRUE(breach("runtime/io/a.cpp", "runtime/workflow/integration.hpp"));
  EXPECT_TRUE(breach("runtime/bragg/a.cpp", "runtime/io/output_file.hpp"));
  EXPECT_TRUE(breach("runtime/model/a.cpp", "runtime/bragg/bragg.hpp"));
  EXPECT_TRUE(breach("runtime/model/a.cpp", "codelets/bragg/records.hpp"));
  EXPECT_TRUE(breach("drivers/refine/a.cpp", "drivers/integrate/options.hpp"));
  EXPECT_TRUE(breach("drivers/cli/a.cpp", "drivers/integrate/options.hpp"));
  EXPECT_TRUE(breach("drivers/cli/a.cpp", "tests/support/files.hpp"));
  EXPECT_TRUE(breach("drivers/cli/a.cpp", "starpu.h"));
  EXPECT_TRUE(breach("runtime/grid/a.cpp", "runtime/engine/data/data.hpp"));
  EXPECT_TRUE(breach("runtime/engine/a.cpp", "runtime/model/beam.hpp"));
  EXPECT_TRUE(breach("runtime/bragg/a.cpp", "codelets/grid/collocate.hpp"));
  EXPECT_TRUE(breach("runtime/pipeline/a.cpp", "runtime/bragg/frame.hpp"));
  EXPECT_TRUE(breach("runtime/io/a.cpp", "runtime/bragg/detector_tables.hpp"));
  EXPECT_TRUE(breach("runtime/workflow/a.cpp", "codelets/bragg/spots/find_spots.hpp"));
  EXPECT_TRUE(breach("runtime/bragg/a.cpp", "hdf5.h"));
  EXPECT_TRUE(breach("runtime/workflow/a.cpp", "fstream"));
  EXPECT_TRUE(breach("drivers/merge/a.cpp", "fstream"));
  EXPECT_TRUE(breach("codelets/grid/a.cpp", "../../runtime/grid/grid.hpp"));
  EXPECT_FALSE(breach("runtime/bragg/a.cpp", "runtime/grid/grid.hpp"));
  EXPECT_FALSE(breach("runtime/bragg/a.cpp", "codelets/bragg/scale/flux.hpp"));
  EXPECT_FALSE(breach("runtime/io/a.cpp", "runtime/bragg/frame.hpp"));
  EXPECT_FALSE(breach("drivers/merge/a.cpp", "drivers/report/page.hpp"));
}

TEST(Layout, IncludesPointOneWay) {
  int includes = 0;
  for (const char* const layer : {"codelets", "runtime", "drivers"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(source_path(layer))) {
      if (!entry.is_regular_file()) continue;
      const fs::path file = fs::relative(entry.path(), source_path(""));
      for (const std::string& header : includes_of(file)) {
        ++includes;
        if (const auto why = breach(file, header)) ADD_FAILURE() << file << " includes " << header << ": " << *why;
      }
    }
  }
  EXPECT_GT(includes, 100);
}

std::string sources_in(const fs::path& folder) {
  std::string text;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(source_path(folder))) {
    if (entry.is_regular_file()) text += read_text(entry.path());
  }
  return text;
}

std::string snake_case(const std::string& name) {
  std::string words;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && !words.empty()) words += '_';
    words += static_cast<char>(std::tolower(letter));
  }
  return words;
}

TEST(Layout, ACodeletHasOneNameInItsDescriptorTraceAndTest) {
  int codelets = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(source_path("codelets"))) {
    const std::string text = sources_in(folder.path()), marker = "static constexpr char name[] = \"";
    for (std::size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at + 1), ++codelets) {
      const std::size_t type = text.rfind("\nstruct ", at) + 8, name = at + marker.size();
      const std::string descriptor = text.substr(type, text.find(' ', type) - type);
      const std::string traced = text.substr(name, text.find('"', name) - name);
      EXPECT_EQ(traced.substr(traced.find('.') + 1), snake_case(descriptor));
      EXPECT_NE(sources_in("tests/codelets" / folder.path().filename()).find('<' + descriptor), std::string::npos)
          << "no test runs " << descriptor;
    }
  }
  EXPECT_GT(codelets, 30);
}

}  // namespace
}  // namespace ewald::testing
