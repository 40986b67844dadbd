// Ewald as another project gets it: from CPack's archive, or through FetchContent.
#include <gmock/gmock.h>

#include <iostream>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

constexpr char damped[] = "951.23 at 10 A, 6.74 at 1 A\n";  // 1000 exp(−20 / 4 d²)

::testing::AssertionResult succeeds(const std::vector<std::string>& command) {
  const Outcome outcome = run_program(command);
  return ::testing::AssertionResult(outcome.status == 0) << outcome.out << outcome.err;
}

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The start of a command for which these folders are empty, if the system allows that.
Words hiding(const Words& folders) {
  Words start = Words{"unshare",
                      "-rm",
                      "sh",
                      "-c",
                      R"(while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@")",
                      "sh"} +
                folders + Words{"--"};
  if (succeeds(start + Words{"true"})) return start;
  std::cout << "The checkout stays visible, since this system does not let a test mount a file system over it.\n";
  return {};
}

/// The value of one of this build's CMake settings.
std::string setting(const std::string& name) {
  const std::string cache = read_text(build_path("CMakeCache.txt"));
  const std::size_t line = cache.find('\n' + name + ':');
  if (line == std::string::npos) return {};
  const std::size_t value = cache.find('=', line) + 1;
  return cache.substr(value, cache.find('\n', value) - value);
}

/// Builds a copy of an example into the folder's `out`. Without a build type nothing is optimised, which is quickest.
::testing::AssertionResult builds(const fs::path& example, const char* target, const TemporaryFolder& folder,
                                  const Words& options) {
  fs::copy(example, folder / "example");
  const ::testing::AssertionResult configures = succeeds(
      Words{"cmake", "-S", folder / "example", "-B", folder / "out", "-G", setting("CMAKE_GENERATOR")} + options);
  return configures ? succeeds({"cmake", "--build", folder / "out", "--target", target, "-j", "2"}) : configures;
}

void expect_example_runs(const fs::path& example, const TemporaryFolder& folder, const Words& options) {
  ASSERT_TRUE(builds(example, "damp", folder, options));
  EXPECT_EQ(run_program({folder / "out/damp"}).out, damped);
}

Words options_to_find(const fs::path& prefix) {
  return {"-DCMAKE_PREFIX_PATH=" + prefix.string(),
          "-DCUDAToolkit_ROOT=" + fs::path(setting("CMAKE_CUDA_COMPILER")).parent_path().parent_path().string()};
}

class Packaging : public ::testing::Test {
 protected:
  void SetUp() override {
    EWALD_SKIP_UNLESS_FULL();
    if (!fs::exists(build_path("CPackConfig.cmake"))) GTEST_SKIP() << "this needs the build folder";
  }

  TemporaryFolder folder_;
};

TEST(ExampleCodelet, Runs) {
  if (!fs::exists(build_path("bin/example-damp"))) GTEST_SKIP() << "example-damp was not packed";
  EXPECT_EQ(run_driver({"example-damp"}).out, damped);
}

TEST(InstalledLibrary, TheManualsExampleWritesTheBytesOfThePrograms) {
  if (!fs::exists(build_path("EwaldConfig.cmake"))) GTEST_SKIP() << "this needs the build folder";
  if (setting("CMAKE_CXX_FLAGS").find("-fsanitize") != std::string::npos)
    GTEST_SKIP() << "the archives need a sanitizer";
  const TemporaryFolder folder;
  const fs::path prefix = folder / "prefix", examples = prefix / "share/ewald/docs/examples";
  ASSERT_TRUE(succeeds({"cmake", "--install", build_path(""), "--prefix", prefix, "--component", "library"}));
  ASSERT_TRUE(builds(examples / "integrate", "nxmx-to-mtz", folder, options_to_find(prefix)));

  const std::string stills = "frames = 12\ncrystals.domain_size_A = 250\n",
                    sweep =
                        "frames = 30\nsweep.step_deg = 1\ncrystals = {size_um = 20, domain_size_A = 600}\n"
                        "beam = {energies = 1, fluence_per_um2 = 5e6}\n";
  const Words on_cores{"env", "STARPU_NCUDA=0", "STARPU_NCPU=2"};  // They give the same bits in every run.
  const auto runs = [&](const std::string& driver, const Words& words) {
    return succeeds(on_cores + Words{build_path("bin/" + driver)} + words);
  };
  for (const std::string& kind : {stills, sweep}) {
    SCOPED_TRACE(kind);
    const fs::path recipe =
        folder.write("recipe.toml", kind + "d_min_A = 3\ndetector = {distance_mm = 55, size_px = [391, 370]}\n");
    const fs::path frames = folder / "made/frames.nxs";
    ASSERT_TRUE(
        runs("ewald-pipeline", {recipe, "--model", examples / "helices.pdb", "--write-frames", "-o", folder / "made"}));
    ASSERT_TRUE(runs("ewald-integrate", {frames, "--cell", "35.2,39.6,44.8,90,90,90", "--space-group", "P212121", "-o",
                                         folder / "observations.h5"}));
    ASSERT_TRUE(runs("ewald-merge", {folder / "observations.h5", "--mtz", folder / "programs.mtz"}));
    ASSERT_TRUE(succeeds(on_cores + Words{folder / "out/nxmx-to-mtz", frames, folder / "example.mtz"}));
    EXPECT_GT(fs::file_size(folder / "example.mtz"), 10000U);
    EXPECT_TRUE(read_text(folder / "example.mtz") == read_text(folder / "programs.mtz"));
  }
}

TEST(InstalledLibrary, BuildsAPolicyWithoutWarningsAndLetsAProgramBeSweptWithIt) {
  if (!fs::exists(build_path("EwaldConfig.cmake"))) GTEST_SKIP() << "this needs the build folder";
  if (setting("CMAKE_CXX_FLAGS").find("-fsanitize") != std::string::npos)
    GTEST_SKIP() << "the archives need a sanitizer";
  const TemporaryFolder folder;
  const fs::path prefix = folder / "prefix";
  const fs::path examples = prefix / "share/ewald/docs/examples";
  const std::string policy = folder / "libby_item.so";
  ASSERT_TRUE(succeeds({"cmake", "--install", build_path(""), "--prefix", prefix, "--component", "library"}));
  for (const fs::path& tree : {build_path(""), prefix}) {
    ASSERT_TRUE(succeeds({"env", "PKG_CONFIG_PATH=" + (tree / "lib/pkgconfig").string(), "sh", "-c",
                          R"(cc -Wall -Wextra -Werror -shared -fPIC "$0" $(pkg-config --cflags ewald-policy) -o "$1")",
                          examples / "by_item.c", policy}));
  }
  EXPECT_THAT(read_text(prefix / "lib/pkgconfig/ewald-policy.pc"), Not(HasSubstr("/.cache/")));
  ASSERT_TRUE(builds(examples / "codelet", "damp", folder, options_to_find(prefix)));
  ASSERT_TRUE(succeeds({build_path("bin/ewald-tune"), "sweep", "--own", "--sched", "lws," + policy, "--gpus", "0",
                        "--rounds", "1", "--csv", folder / "rows.csv", "--", folder / "out/damp"}));
  EXPECT_THAT(read_text(folder / "rows.csv"), HasSubstr("\nby_item,"));
}

TEST(InstalledLibrary, TheManualShowsTheExampleAsItIs) {
  EXPECT_THAT(read_text(source_path("docs/api.md")),
              HasSubstr(read_text(source_path("docs/examples/integrate/main.cpp"))));
}

TEST_F(Packaging, TheArchiveWorksWhereverItIsUnpacked) {
  ASSERT_TRUE(succeeds({"cpack", "--config", build_path("CPackConfig.cmake"), "-B", folder_ / "made"}));
  const fs::path prefix = folder_ / "some where";
  fs::create_directory(prefix);
  ASSERT_TRUE(
      succeeds({"sh", "-c", R"(tar -xzf "$0"/ewald-*.tar.gz -C "$1" --strip-components=1)", folder_ / "made", prefix}));
  fs::remove_all(folder_ / "made");

  const std::string starpu = setting("StarPU_LIBDIR");
  const bool is_bundled = fs::exists(prefix / "lib/ewald/bin");
  EXPECT_TRUE(is_bundled || starpu.starts_with("/usr/lib"));
  for (const fs::path& file : fs::recursive_directory_iterator(prefix)) {
    const bool is_driver = file.parent_path() == prefix / "bin";
    if (is_driver) {
      EXPECT_THAT(run_program({"env", "-i", file, "--version"}).out, HasSubstr(file.filename()));
    }
    if (!is_driver && file.extension() != ".cmake" &&
        (file.parent_path() != prefix / "lib" || file.extension() != ".so"))
      continue;
    const std::string needs =
        file.extension() == ".cmake" ? read_text(file) : run_program({"env", "-i", "ldd", file}).out;
    for (const std::string& absent : {source_path("").string(), build_path("").string(),
                                      is_bundled ? starpu : "=> not found", std::string("=> not found")}) {
      EXPECT_THAT(needs, Not(HasSubstr(absent))) << file;
    }
  }

  const fs::path home = folder_ / "home";
  fs::create_directory(home);
  const fs::path examples = prefix / "share/ewald/docs/examples";
  const Words job{examples / "experiment.toml", "--frames", "40", "--gpus", "0", "-o"};
  ASSERT_TRUE(succeeds(hiding({build_path(""), source_path(""), is_bundled ? starpu : source_path("").string()}) +
                       Words{"env", "-i", "-C", home, "HOME=" + home.string(), prefix / "bin/ewald-pipeline"} + job +
                       Words{"result"}));
  ASSERT_EQ(run_driver(Words{"ewald-pipeline"} + job + Words{folder_ / "built"}).status, 0);
  EXPECT_TRUE(read_text(home / "result/merged.mtz") == read_text(folder_ / "built/merged.mtz"));
  if (is_bundled) {
    EXPECT_TRUE(succeeds({"env", "-i", "HOME=" + home.string(), prefix / "lib/ewald/bin/starpu_calibrate_bus"}));
  }

  expect_example_runs(examples / "codelet", folder_, options_to_find(prefix));
}

TEST_F(Packaging, AProjectFetchesTheLatestCommitAndAddsACodelet) {
  if (!fs::exists(source_path(".git"))) GTEST_SKIP() << "the checkout is no git repository";
  expect_example_runs(source_path("docs/examples/codelet"), folder_,
                      {"-DEWALD_GIT=file://" + source_path("").string(), "-DEWALD_CUDA=OFF",
                       "-DCMAKE_PREFIX_PATH=" + setting("CMAKE_PREFIX_PATH")});
}

}  // namespace
}  // namespace ewald::testing
