// scripts/pack and scripts/gpu-check. A stand-in for ssh runs the command here in an empty environment.
#include <gmock/gmock.h>

#include <cstdlib>

#include "runtime/engine/engine.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Pack, IsSentToTheOtherMachineAndRunsOnItsOwnLibraries) {
  EWALD_SKIP_UNLESS_FULL();
  if (!built_with_cuda || !fs::exists(build_path("options"))) GTEST_SKIP() << "scripts/build made no CUDA build here";
  const TemporaryFolder folder;
  folder.write("ssh", "#!/bin/sh\necho \"on $2\"\nexec env -i PATH=\"$PATH\" sh -c \"$3\"\n");
  folder.write("nvidia-smi", "#!/bin/sh\nexit 9\n");
  for (const char* const program : {"ssh", "nvidia-smi"}) fs::permissions(folder / program, fs::perms::owner_all);

  const Outcome sent = run_program({"env", "PATH=" + folder.path().string() + ":" + std::getenv("PATH"),
                                    "EWALD_SHARED=" + (folder / "none").string(), source_path("scripts/pack"), "-o",
                                    folder / "e.run", "--only", "ewald-simulate", "--run-on", "elsewhere"});
  EXPECT_EQ(sent.status, 1);
  EXPECT_THAT(sent.out, HasSubstr("on elsewhere"));
  EXPECT_THAT(sent.err, HasSubstr("gpu-check: there is no GPU here"));

  const Outcome run =
      run_program({"env", "-i", "PATH=/usr/bin:/bin", "HOME=" + folder.path().string(), "bash", folder / "e.run",
                   "ldd build/bin/ewald-simulate && ewald-simulate docs/examples/still.toml"});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, HasSubstr("dependencies/lib/libstarpu"));
  EXPECT_THAT(run.out, Not(HasSubstr(".cache/")));
  EXPECT_THAT(run.err, HasSubstr("diffraction.pixels"));
}

TEST(GpuCheck, NamesEveryFailedTestHoweverLongTheLog) {
  const TemporaryFolder folder;
  fs::create_directory(folder / "bin");
  folder.write("nvidia-smi", "#!/bin/sh\n");
  folder.write("bin/test-long",
               "#!/bin/sh\necho '[  FAILED  ] Early.Test (3 ms)'\nseq 100\n"
               "echo '[  FAILED  ] All/Late.Test/CUDA, where GetParam() = CUDA (1 ms)'\nexit 1\n");
  for (const char* const program : {"nvidia-smi", "bin/test-long"}) {
    fs::permissions(folder / program, fs::perms::owner_all);
  }
  const Outcome run =
      run_program({"env", "--unset=EWALD_CHECK_ONLY", "PATH=" + folder.path().string() + ":" + std::getenv("PATH"),
                   "EWALD_BUILD_DIR=" + folder.path().string(), source_path("scripts/gpu-check"), "gpu"});
  EXPECT_EQ(run.status, 1) << run.err;
  EXPECT_THAT(run.out, HasSubstr("failed: All/Late.Test/CUDA\n    failed: Early.Test\n"));
}

}  // namespace
}  // namespace ewald::testing
