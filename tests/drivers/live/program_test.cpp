// ewald-process --stream and --follow, on simulated frames. Every program here ends by itself.
#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "runtime/io/stream/recording.hpp"
#include "tests/drivers/live/frames.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using nlohmann::json;
using ::testing::HasSubstr;

class Live : public PipelineProgram {
 protected:
  void TearDown() override {
    if (is_running()) signal(SIGKILL);
  }

  bool is_running() const { return running_.valid() && running_.wait_for(0s) == std::future_status::timeout; }
  void start(const Words& options, const std::string& prologue = "") {
    Words command{"sh", "-c", prologue + R"(echo $$ >"$0"; exec "$@")", at("pid"), build_path("bin/ewald-process")};
    for (const Words& more :
         {options, on_cores, Words{"-o", at("live"), "--timeout", std::to_string(patience.count())}})
      command.insert(command.end(), more.begin(), more.end());
    running_ = std::async(std::launch::async, run_program, command);
  }
  void signal(int number) const { kill(std::stoi(read_text(at("pid"))), number); }
  void expect_status(int status) {
    const Outcome outcome = running_.get();
    EXPECT_EQ(outcome.status, status) << outcome.err;
  }

  std::vector<json> lines(const std::string& name) const {
    std::vector<json> all;
    std::istringstream text(fs::exists(at(name)) ? read_text(at(name)) : "");
    for (std::string line; std::getline(text, line) && !text.eof();) all.push_back(json::parse(line));
    return all;
  }
  /// Waits for a line of the status that has this value, for as long as the program runs.
  json await(const char* key, const json& value, const std::string& file = "live/status.jsonl") const {
    const auto end = std::chrono::steady_clock::now() + patience;
    for (bool may_come = true; may_come; std::this_thread::sleep_for(20ms)) {
      may_come = is_running() && std::chrono::steady_clock::now() < end;
      if (const std::vector<json> all = lines(file); !all.empty() && all.back()[key] == value) return all.back();
    }
    throw std::runtime_error(key + (" did not become " + value.dump()) + " in " + json(lines(file)).dump());
  }

  static void expect_helices(const json& found) {
    std::vector<double> edges{found["cell"][0], found["cell"][1], found["cell"][2]};
    std::ranges::sort(edges);
    EXPECT_THAT(edges, ::testing::Pointwise(::testing::DoubleNear(0.4), {35.2, 39.6, 44.8}));
  }
  void expect_results_of(const std::string& frames, const std::string& folder = "live") const {
    run_driver({"ewald-process", frames, "-o", at("file"), "--cpus", "2", "--gpus", "0"});
    for (const std::string name : {"/merged.mtz", "/unmerged.mtz", "/integrated.refl"})
      EXPECT_TRUE(read_text(at(folder + name)) == read_text(at("file" + name))) << name;
    expect_helices(json::parse(read_text(at(folder + "/summary.json"))));
  }

  /// Every run takes the first, and a full run both.
  static std::vector<const Frames*> kinds(const Frames& (*first)(), const Frames& (*second)()) {
    if (is_full_run()) return {&first(), &second()};
    return {&first()};
  }

  Sender sender_;
  std::future<Outcome> running_;
};

TEST_F(Live, StillsFromThePipelineGiveTheResultsOfTheirSavedFile) {
  const std::string frames = stills().path(), one = "ipc://" + at("one"), two = "ipc://" + at("two");
  start({"--stream", one, "--stream", two, "--save", "--memory", "1"});
  run_on_cores({"ewald-pipeline", frames, "--send", one, "--send", two, "--rate", "500"});
  expect_status(0);
  expect_results_of(at("live/frames.nxs"));
  const json last = lines("live/status.jsonl").back();
  EXPECT_EQ(last["state"], "done");
  EXPECT_EQ(last["saved"], 100);
  EXPECT_GT(last["indexing_rate"], 0.9);
  EXPECT_THAT(read_text(at("live/live.html")), ::testing::Not(HasSubstr("refresh")));
  io::FrameList saved({at("live/frames.nxs")}, {});
  for (std::size_t i = 0; i < 100; ++i)
    EXPECT_TRUE(std::ranges::equal(saved.read(shared_engine(), i).image.bytes, stills().images[i].bytes)) << i;
}

TEST_F(Live, StillsAreAnsweredAndMergedInAPauseAndCtrlCWritesWhatThereIs) {
  sender_.id = "<script>alert(1)</script>";
  const Frames& frames = stills();
  start({"--stream", sender_.socket.address()});
  sender_.start(frames.header);
  frames.send(sender_, 0, 3);
  EXPECT_EQ(await("frame", 3, "live/frames.jsonl")["stage"], "spots");
  frames.send(sender_, 3, 80);
  const json status = await("merged_frames", 80);
  expect_helices(status);
  EXPECT_EQ(lines("live/frames.jsonl").back()["frame"], 80);
  EXPECT_THAT(read_text(at("live/summary.json")), HasSubstr("provisional"));
  EXPECT_TRUE(fs::exists(at("live/merged.mtz")));
  EXPECT_THAT(read_text(at("live/live.html")),
              ::testing::AllOf(HasSubstr("http-equiv=\"refresh\""), HasSubstr("alert(1)"),
                               ::testing::Not(HasSubstr("<script>alert"))));
  signal(SIGINT);
  expect_status(0);
  EXPECT_THAT(read_text(at("live/summary.json")),
              ::testing::AllOf(HasSubstr("interrupted after 80"), ::testing::Not(HasSubstr("provisional"))));
  EXPECT_THAT(read_text(at("live/report.html")), HasSubstr("data:image/png"));  // Its frame was spared.
}

TEST_F(Live, StillsThatAreMissingOrLateGiveTheResultsOfTheirSavedFile) {
  EWALD_SKIP_UNLESS_FULL();
  const Frames& frames = stills();
  start({"--stream", sender_.socket.address(), "--save"});
  sender_.start(frames.header);
  frames.send(sender_, 1, 40);
  frames.send(sender_, 41, 100);
  await("processed", 100);
  frames.send(sender_, 40, 41);
  sender_.end();
  expect_status(1);
  expect_results_of(at("live/frames.nxs"));
  EXPECT_EQ(lines("live/status.jsonl").back()["faults"],
            (json{{"missing_frames", 1}, {"late_frames", 1}, {"reordered_frames", 1}}));
}

TEST_F(Live, ASweepIsMergedFromItsFirstDegreesAndTheNextSeriesHasItsOwnFolder) {
  const Frames& frames = sweep();
  start({"--stream", sender_.socket.address(), "--save", "--keep-running"});
  sender_.start(frames.header);
  frames.send(sender_, 0, 30);
  expect_helices(await("merged_frames", 30, "live/0001_A/status.jsonl"));
  frames.send(sender_, 30, 90);
  sender_.end();
  sender_.id = "B";
  sender_.start(frames.header);
  frames.send(sender_, 0, is_full_run() ? 70 : 15);  // It is aborted.
  sender_.end();
  await("state", "done", "live/0002_B/status.jsonl");
  signal(SIGTERM);
  expect_status(1);
  expect_results_of(at("live/0001_A/frames.nxs"), "live/0001_A");
  EXPECT_EQ(read_text(at("live/0001_A/summary.json")), read_text(at("file/summary.json")));
  if (!is_full_run()) return;
  expect_results_of(at("live/0002_B/frames.nxs"), "live/0002_B");
  if (!has_mpi()) GTEST_SKIP() << "Open MPI is missing";
  run_on_three_ranks({"ewald-process", at("live/0001_A/frames.nxs"), "-o", at("ranks"), "--cpus", "1", "--gpus", "0"});
  EXPECT_TRUE(read_text(at("ranks/unmerged.mtz")) == read_text(at("live/0001_A/unmerged.mtz")));
}

TEST_F(Live, WhatWasSavedSurvivesSigkill) {
  const Frames& frames = sweep();
  start({"--stream", sender_.socket.address(), "--save"});
  sender_.start(frames.header);
  frames.send(sender_, 0, 70);
  await("saved", 70);
  std::this_thread::sleep_for(500ms);
  frames.send(sender_, 70, 90);
  signal(SIGKILL);
  expect_status(128 + SIGKILL);
  io::FrameList saved({at("live/frames.nxs")}, {});
  saved.inspect(shared_engine());
  EXPECT_GE(saved.sweeps().at(0).scan.frames, 70);
  for (std::size_t i = 0; i < 70; ++i)
    EXPECT_TRUE(std::ranges::equal(saved.read(shared_engine(), i).image.bytes, frames.images[i].bytes)) << i;
  if (!is_full_run()) return;
  const Outcome installed = run_program({source_path("scripts/install-dials")});
  if (installed.status != 0) GTEST_SKIP() << installed.err;
  const std::string programs = installed.out.substr(0, installed.out.find('\n')) + "/bin/";
  ASSERT_EQ(run_program({"env", "-C", at("live"), programs + "dials.import", "frames.nxs"}).err, "");
  run_program({"env", "-C", at("live"), programs + "dials.find_spots", "imported.expt", "scan_range=1,20", "nproc=1"});
  const Outcome indexed =
      run_program({"env", "-C", at("live"), programs + "dials.index", "imported.expt", "strong.refl"});
  EXPECT_THAT(indexed.out, ::testing::ContainsRegex("Unit cell: 35\\.[0-9()]+, 39\\.[0-9()]+, 44\\."));
}

TEST_F(Live, AFullDiskCostsTheLargeFilesAndNotTheMergedData) {
  for (const Frames* frames : kinds(stills, sweep)) {
    fs::remove_all(at("live"));
    Sender sender;
    start({"--stream", sender.socket.address(), "--save"}, "ulimit -f 1600; ");  // In blocks of 512 bytes.
    sender.start(frames->header);
    frames->send(sender, 0, frames->images.size());
    sender.end();
    expect_status(1);
    const json last = lines("live/status.jsonl").back(), summary = json::parse(read_text(at("live/summary.json")));
    EXPECT_EQ(last["faults"]["unsaved_frames"], frames->images.size() - last["saved"].get<std::size_t>());
    EXPECT_EQ(io::FrameFile(at("live/frames.nxs"), {}).frames(), last["saved"]);
    expect_helices(summary);
    EXPECT_THAT(summary.dump(),
                ::testing::AllOf(HasSubstr("integrated.refl"), ::testing::Not(HasSubstr("provisional"))));
    EXPECT_FALSE(fs::exists(at("live/integrated.refl")));
  }
}

TEST_F(Live, ASeriesWithoutItsStartIsSavedAndRefused) {
  const Frames& frames = stills();
  start({"--stream", sender_.socket.address(), "--save"});
  frames.send(sender_, 0, 5);
  sender_.end();
  const Outcome outcome = running_.get();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("start message is missing"));
  EXPECT_EQ(io::FrameFile(at("live/frames.nxs"), {}).frames(), 5);
  EXPECT_FALSE(fs::exists(at("live/merged.mtz")));
}

TEST_F(Live, AMasterIsFollowedAsItGrows) {
  for (const Frames* frames : kinds(sweep, stills)) {
    fs::remove(at("growing.nxs"));
    fs::remove_all(at("live"));
    start({"--follow", at("growing.nxs")});
    await("state", "running");
    io::stream::Recording file(at("growing.nxs"), frames->header, Frames::format);
    file.publish();
    for (std::size_t i = 0; i < frames->images.size(); ++i) {
      file.add(i, frames->images[i].bytes.span());
      file.flush();
      if (i + 1 == 60) expect_helices(await("merged_frames", 60));
    }
    expect_status(0);
    expect_results_of(at("growing.nxs"));
  }
}

TEST_F(Live, AMergeThatIsRefusedDoesNotCostTheIntegratedReflections) {
  for (const Frames* frames : kinds(sweep, stills)) {
    fs::remove_all(at("live"));
    const std::string address = "ipc://" + at("one");
    start({"--stream", address, "--space-group", "P 61"});
    run_on_cores({"ewald-pipeline", frames->path(), "--send", address, "--send-frames", "40"});
    expect_status(1);
    run_on_cores({"ewald-merge", at("live/integrated.expt"), at("live/integrated.refl"), "--summary", at("s.json")});
    expect_helices(json::parse(read_text(at("s.json"))));
    start({"--stream", address});  // Nor does the next series.
    expect_status(2);
  }
}

TEST_F(Live, FramesThatTheOptionsLeaveOutAreNotAwaited) {
  start({"--follow", stills().path(), "--image-range", "3,70", "--exclude-images", "60-80,1-4,10-14,12"});
  expect_status(0);
  const json last = lines("live/status.jsonl").back();
  EXPECT_EQ(last["planned"], 50);
  EXPECT_EQ(last["received"], 50);
}

TEST_F(Live, FramesThatAnExperimentListLeavesOutAreNotAwaited) {
  const std::string cell = "35.2,39.6,44.8,90,90,90";
  run_on_cores({"ewald-process", sweep().path(), "--image-range", "11,40", "--cell", cell, "--space-group", "P212121",
                "-o", at("part")});
  start({"--follow", sweep().path(), "--experiment", at("part/integrated.expt"), "--exclude-images", "36-50", "--cell",
         cell, "--space-group", "P212121", "--xds-ascii", at("XDS_ASCII.HKL"), "--stream-file", at("run.stream")});
  expect_status(0);
  const json last = lines("live/status.jsonl").back();
  EXPECT_EQ(last["planned"], 25);
  EXPECT_EQ(last["received"], 25);
  EXPECT_THAT(read_text(at("XDS_ASCII.HKL")), ::testing::ContainsRegex("DATA_RANGE= +11 +35"));
  EXPECT_FALSE(fs::exists(at("run.stream")));  // It is for stills, and its absence costs no result.
}

TEST_F(Live, OptionsThatCannotWorkAreRefusedBeforeAnyFrameIsTaken) {
  const std::string address = sender_.socket.address();
  for (const Words& options : {Words{"--stream", address, "--follow", "x"},
                               {"--follow", "x", "--save"},
                               {"--stream", address, "frames.nxs"},
                               {"--stream", address, "--space-group", "P 7"},
                               {"--stream", address, "--mask", at("absent.h5")},
                               {"--stream", address, "--experiment", folder_.write("bad.expt", "x")},
                               {"--stream", address, "--image-range", "1,5"},
                               {"--stream", address, "--keep-running", "--xds-ascii", at("XDS_ASCII.HKL")},
                               {"--stream", address, "--keep-running", "--stream-file", "run.csv"},
                               {"--stream", "31001"}}) {
    start(options);
    expect_status(2);
  }
}

}  // namespace
}  // namespace ewald::testing
