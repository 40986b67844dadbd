// A driver on a machine that is not in order.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;

class Faults : public ::testing::Test {
 protected:
  Faults() {
    folder_.write("case.toml",
                  "[beam]\nwavelength_A = 1.2\n[crystal]\nunit_cell = [24, 27, 30, 90, 90, 90]\nncells = [8, 9, 7]\n"
                  "[structure_factors]\ndefault_value = 100\n[detector]\npixel_size_mm = 0.3\n"
                  "panel_size_px = [24, 16]\n[[detector.panel]]\norigin_mm = [2, 14, -60]\n");
  }

  /// Runs a script in the folder, with an empty cache. `simulate NAME` there writes NAME.h5.
  Outcome run(const std::string& script) const {
    constexpr char prologue[] =
        R"(cd "$0"; program=$1; export EWALD_CACHE=$PWD/cache; unset STARPU_PERF_MODEL_DIR STARPU_NCPU
      simulate() { timeout 100 "$program" case.toml -q --gpus 0 -o "$1.h5" "${@:2}"; }
    )";
    return run_program({"bash", "-c", prologue + script, folder_.path(), build_path("bin/ewald-simulate")});
  }

  void expect_silent_success(const std::string& script) const {
    const Outcome outcome = run(script);
    EXPECT_EQ(outcome.status, 0) << script;
    EXPECT_EQ(outcome.out + outcome.err, "") << script;
  }

  TemporaryFolder folder_;
};

TEST_F(Faults, ProcessesThatStartAtOnceAllSucceed) {
  expect_silent_success("for i in 1 2 3 4 5 6; do simulate $i || echo failed & done; wait; cmp 1.h5 6.h5");
}

TEST_F(Faults, ManyShortRunsFromAnEmptyCalibrationFolderSucceed) {
  expect_silent_success(
      "export STARPU_PERF_MODEL_DIR=$PWD/empty STARPU_CALIBRATE=1; simulate first --sched dmda; for i in $(seq " +
      std::string(is_full_run() ? "200" : "10") +
      "); do simulate next --sched dmda && cmp first.h5 next.h5 || exit; done");
}

TEST_F(Faults, DamagedMeasurementsOfTheLinksAreMadeAgain) {
  expect_silent_success("simulate first");
  for (const std::string damage :
       {"echo rubbish | tee cache/models/*/bus/*.bandwidth >/dev/null", "truncate -s 100 cache/models/*/bus/*.latency",
        "truncate -s 0 cache/models/*/bus/*", "rm cache/models/*/bus/*.affinity"}) {
    expect_silent_success(damage + " && simulate next && cmp first.h5 next.h5");
  }
  expect_silent_success(
      "export STARPU_PERF_MODEL_DIR=$PWD/mine; simulate a; echo 1 | tee mine/bus/* >/dev/null; simulate b");
}

TEST_F(Faults, AHomeThatCannotBeWrittenIsDoneWithout) {
  expect_silent_success(
      "unset EWALD_CACHE XDG_CACHE_HOME STARPU_HOME; mkdir tmp; export HOME=/proc/none TMPDIR=$PWD/tmp; simulate a && "
      "test -d tmp/ewald-models-* && STARPU_PERF_MODEL_DIR=/proc/none simulate b");
}

TEST_F(Faults, AMissingGpuIsAnErrorOnlyIfOneIsAskedFor) {
  expect_silent_success(R"(CUDA_VISIBLE_DEVICES= "$program" case.toml -q -o a.h5)");
  const Outcome asked = run(R"(CUDA_VISIBLE_DEVICES= "$program" case.toml --gpus 1 -o b.h5)");
  EXPECT_EQ(asked.status, 2);
  EXPECT_THAT(asked.err, HasSubstr("Ewald can use 0 here"));
}

TEST_F(Faults, OpenMpsBindingTakesNoCoresAway) {
  expect_silent_success(
      "workers() { simulate $1 --stats /dev/stdout | grep -A1 '\"workers'; }; "
      "diff <(workers a; :) - <<<\"$(OMP_PROC_BIND=true OMP_PLACES=cores workers b)\"");
}

TEST_F(Faults, WhatCannotBeWrittenOrStartedIsOneMessage) {
  std::vector<std::pair<std::string, std::string>> faults{
      {"ulimit -f 1; simulate b", "File too large"},
      {"simulate b --explain 0,1,1 >/dev/full", "standard output"},
      {"STARPU_LIMIT_CPU_MEM=x simulate b", "STARPU_LIMIT_CPU_MEM is 'x'"}};
#ifndef __SANITIZE_ADDRESS__
  faults.emplace_back("ulimit -s 8192 -v 800000; simulate b --cpus 200", "of 201 threads");
#endif
  for (const auto& [script, cause] : faults) {
    const Outcome outcome = run("simulate a; (" + script + R"(); status=$?; ls -A | grep 'b.h5\|part'; exit $status)");
    EXPECT_THAT(outcome.status, ::testing::AnyOf(1, 2)) << script;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(outcome.out + outcome.err, '\n'), 1) << outcome.out << outcome.err;
  }
}

TEST_F(Faults, RunningOutOfMemoryIsOneMessageAndKeepsTheOlderOutput) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer cannot run in a limited address space";
#endif
  const Outcome outcome = run(
      "simulate a; cp a.h5 older.h5; sed -i 's/24, 16/20000, 20000/; s/= 0.3/= 0.001/' case.toml; ulimit -v 2000000; "
      "simulate a --cpus 1; status=$?; cmp a.h5 older.h5; exit $status");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out + outcome.err, "ewald-simulate: out of memory\n");
}

}  // namespace
}  // namespace ewald::testing
