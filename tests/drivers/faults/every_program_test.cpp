// Each program on a disk that is full or read-only, under signals, and short of memory.
#include <gmock/gmock.h>

#include <algorithm>
#include <optional>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

struct Job {
  std::string name;
  std::string command;  // It reads from $in, and writes into the folder `out`.
  bool has_engine = true;
};
void PrintTo(const Job& job, std::ostream* out) { *out << job.name; }

const Job jobs[] = {
    {"simulate", "ewald-simulate $in/case.toml -o out/a.h5 --png out/a.png"},
    {"grid", "ewald-grid collocate $in/one_product.task -o out/a.h5"},
    {"integrate", "ewald-integrate --experiment $in/truth.expt -o out/a.h5 --csv out/a.csv --refl out/a.refl"},
    {"merge", "ewald-merge $in/stills.h5 --mtz out/a.mtz --csv out/a.csv --html out/a.html"},
    {"density", "ewald-density $in/helices.pdb --d-min 4 --mtz out/a.mtz --map out/a.map"},
    {"pipeline", "ewald-pipeline $in/small.toml -o out --write-frames"},
    {"refine",
     "ewald-refine shots --experiment $in/truth.expt --reference $in/truth.mtz -o out/a.expt --csv out/a.csv --d-min 4 "
     "--energies 1 --mosaic-blocks 2 --oversample 1 --fix cell,domain,mosaic,bandwidth"},
    {"tune", "ewald-tune graph $in/trace.json -o out/a.dot", false},
};

class EveryProgram : public ::testing::TestWithParam<Job> {
 protected:
  static void SetUpTestSuite() {
    const TemporaryFolder& inputs = inputs_.emplace();
    for (const char* const name : {"helices.pdb", "one_product.task"})
      std::filesystem::copy(source_path("docs/examples") / name, inputs.path());
    inputs.write("case.toml",
                 "[beam]\nwavelength_A = 1.2\n[crystal]\nunit_cell = [24, 27, 30, 90, 90, 90]\nncells = [8, 9, 7]\n"
                 "[structure_factors]\ndefault_value = 100\n[detector]\npixel_size_mm = 0.3\n"
                 "panel_size_px = [96, 64]\n[[detector.panel]]\norigin_mm = [2, 14, -60]\n");
    inputs.write("small.toml",
                 "model = 'helices.pdb'\nframes = 6\nd_min_A = 3\nbeam = {energies = 1}\n"
                 "crystals = {mosaic_blocks = 2}\ndetector = {size_px = [320, 320], distance_mm = 45}\n");
    const Outcome made = shell(inputs, R"(
      ewald-pipeline small.toml -o . --write-frames $options &&
      ewald-integrate --experiment truth.expt -o stills.h5 --trace trace.json $options)");
    ASSERT_EQ(made.status, 0) << made.err;
  }
  static void TearDownTestSuite() { inputs_.reset(); }

  static Outcome shell(const TemporaryFolder& folder, const std::string& script, std::vector<std::string> start = {}) {
    const std::string prologue = R"(cd "$0"; PATH=$1:$PATH; in=$2; options='-q --cpus 1 --gpus 0'
      export EWALD_CACHE=$in/cache; unset STARPU_PERF_MODEL_DIR STARPU_NCPU STARPU_SCHED
    )";
    start.insert(start.end(), {"timeout", "300", "bash", "-c", prologue + script, folder.path(), build_path("bin"),
                               inputs_->path()});
    return run_program(start);
  }

  /// In the script, $job is the command, and `contents` lists the folder `out` but for a journal.
  Outcome run(const std::string& script, const std::vector<std::string>& start = {}) const {
    return shell(folder_,
                 "job=\"" + GetParam().command + (GetParam().has_engine ? " $options" : "") + R"("; mkdir -p out
                   contents() { find out -type f ! -name '*.resume' -exec cksum {} + | sort; }
                 )" + script,
                 start);
  }
  /// The script may mount file systems that nobody else sees.
  Outcome run_with_mounts(const std::string& script) const { return run(script, {"unshare", "-rm"}); }
  static bool may_mount() {
    return run_program({"unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"}).status == 0;
  }

  static void expect_one_message(const Outcome& outcome, int status, const std::string& cause) {
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, AllOf(StartsWith("ewald-" + GetParam().name + ": "), HasSubstr(cause)));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  }
  static void expect_silent_success(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out + outcome.err, "");
  }

  static inline std::optional<TemporaryFolder> inputs_;
  TemporaryFolder folder_;
};

#define EWALD_SKIP_WITHOUT_MOUNTS() \
  if (!may_mount()) GTEST_SKIP() << "this system does not let a test mount a file system of its own"

TEST_P(EveryProgram, KeepsOlderOutputsOnAFullDisk) {
  EWALD_SKIP_WITHOUT_MOUNTS();
  // The second disk has room for all but the last page of the new outputs.
  for (const std::string room : {"0", "used - 8"}) {
    SCOPED_TRACE(room);
    expect_one_message(run_with_mounts(R"(
      mount -t tmpfs none out && $job || exit 9
      for file in out/*; do printf older | dd of="$file" conv=notrunc status=none; done
      contents >before; used=$(df -k --output=used out | tail -1); room=$(()" +
                                       room + R"())
      mount -t tmpfs -o remount,size=$((used + (room > 0 ? room : 0)))k none out
      $job --overwrite; status=$?; contents | diff before -; exit $status)"),
                       1, "No space left on device");
  }
}

TEST_P(EveryProgram, ReplacesItsOwnOutputsButNoOtherFiles) {
  expect_silent_success(run(R"(
    $job && $job || exit
    for file in out/*; do
      echo notes >"$file"; contents >before
      $job 2>said; [ $? = 2 ] && grep -q "$file: .*--overwrite" said && contents | diff before - || echo "$file"
      rm "$file"
    done
    $job && echo notes | tee out/* >/dev/null && $job --overwrite && ! grep -x notes out/*)"));
}

TEST_P(EveryProgram, RefusesAFolderThatCannotBeWritten) {
  EWALD_SKIP_WITHOUT_MOUNTS();
  expect_one_message(run_with_mounts("mount -t tmpfs -o ro none out && $job"), 2, "cannot be written: Read-only");
}

TEST_P(EveryProgram, DoesWithoutAReadOnlyOrFullHome) {
  EWALD_SKIP_WITHOUT_MOUNTS();
  const std::string at_home =
      "mkdir -p home tmp; unset EWALD_CACHE XDG_CACHE_HOME STARPU_HOME; export HOME=$PWD/home TMPDIR=$PWD/tmp; ";
  expect_silent_success(run_with_mounts(at_home + "mount -t tmpfs -o ro none home && $job"));
  expect_silent_success(run_with_mounts(at_home + "mount -t tmpfs -o size=4k none home && echo >home/page && $job"));
  expect_silent_success(
      run_with_mounts(at_home +
                      "mount -t tmpfs -o size=4k none home && echo >home/page && mount -t tmpfs none /dev/shm && "
                      "export TMPDIR=$HOME && $job"));
  if (!GetParam().has_engine) return;
  expect_one_message(run_with_mounts(at_home + "mount -t tmpfs -o ro none /dev/shm && HOME=/proc TMPDIR=/proc $job"), 1,
                     "name one in EWALD_CACHE");
}

TEST_P(EveryProgram, KeepsOlderOutputsAfterASignal) {
  if (!GetParam().has_engine) GTEST_SKIP() << "a sweep's own tests interrupt it";
  expect_silent_success(run(R"(
    $job && contents >before || exit
    for signal in INT TERM KILL; do
      env --default-signal $job --repeat 100000000 &
      until compgen -G 'out/.ewald-*.part' >/dev/null; do sleep 0.02; done
      sleep 0.1; kill -$signal $!; wait $! 2>/dev/null
      [ $(kill -l $?) = $signal ] || echo "it outlived $signal"
      [ $signal != KILL ] || rm out/.ewald-*.part
      contents | diff before -
    done)"));
}

TEST_P(EveryProgram, GivesItsResultOrOneMessageHoweverLittleMemoryThereIs) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer cannot run in a limited address space";
#endif
  const std::string step = is_full_run() ? "step=1" : "step=9";
  expect_silent_success(run(step + R"(
    results() { contents | grep -v '\.html\|\.json'; }  # Those hold times.
    $job && results >before || exit
    limited() (ulimit -s 8192 -d $((1024 * megabytes)); exec timeout 20 "$@")
    for ((megabytes = 8; megabytes < 900; megabytes += 8)); do  # The loader needs room for cuFFT.
      limited ${job%% *} --version &>/dev/null && break
    done
    for ((; megabytes < 900; megabytes += step)); do
      limited $job 2>said; status=$?
      results | diff before -
      [ $status != 0 ] || exit 0
      # If one of its own small allocations fails, StarPU has its say before the program can.
      [ $status = 1 ] && tail -n 1 said | grep -q '^ewald-.*memory' &&
        { [ $(wc -l <said) = 1 ] || grep -q 'starpu.*Cannot allocate' said; } ||
        { echo "status $status in $megabytes MB:"; cat said; }
    done
    exit 1)"));
}

TEST_P(EveryProgram, KeepsToAContainersQuota) {
  EWALD_SKIP_WITHOUT_MOUNTS();
  if (!GetParam().has_engine) GTEST_SKIP() << "it has no workers";
  const Outcome outcome = run_with_mounts(R"(
    mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir cpu || exit
    echo 100000 100000 | tee cpu.max >cpu/cpu.max; cd - >/dev/null
    ${job/--cpus 1} --stats stats.json && grep -A1 '"workers"' stats.json)");
  EXPECT_THAT(outcome.out, HasSubstr("\"cpu\": 1,")) << outcome.err;
}

INSTANTIATE_TEST_SUITE_P(All, EveryProgram, ::testing::ValuesIn(jobs), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace ewald::testing
