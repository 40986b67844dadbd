#include "drivers/process/live.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <list>

#include "drivers/cli/frame_options.hpp"
#include "drivers/process/live_view.hpp"
#include "drivers/process/results.hpp"
#include "runtime/io/abandoned_drafts.hpp"
#include "runtime/io/stream/receiver.hpp"

namespace ewald::process {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> interrupted = false;

/// The first signal ends the series, and the next one the program.
void end_series_on_signals() {
  static std::array<void (*)(int), NSIG> former;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    former[signal] = std::signal(signal, [](int own) {
      // A signal to a process and to its group, as `timeout` sends it, is one request.
      static std::atomic<long> first_ms = 0;
      constexpr long echo_ms = 100;
      timespec time{};
      clock_gettime(CLOCK_MONOTONIC, &time);
      const long now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
      long before = 0;
      if (!first_ms.compare_exchange_strong(before, now_ms) && now_ms > before + echo_ms && former[own] != SIG_IGN)
        former[own](own);
      interrupted = true;
    });
  }
  if (former[SIGHUP] == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the messages that goes away must not cost frames.
}

/// The files of one series. Opening them refuses a bad folder before any frame is taken.
class SeriesFolder {
 public:
  SeriesFolder(const fs::path& folder, const ExchangeFiles& exchange, Terminal& terminal)
      : results_(
            [&](const fs::path& path, FileKind kind) -> const OutputFile& { return drafts_.emplace_back(path, kind); },
            folder, exchange),
        exchange_(exchange),
        view_(folder, terminal) {}

  struct Outcome {
    int status = 1;
    model::Verdict verdict;
    std::size_t frames = 0, damaged = 0;
  };

  Outcome process(cli::Run& run, workflow::LiveSeries& series, const workflow::ProcessingSettings& settings,
                  const std::string& title) {
    workflow::LiveJob job(run.engine(), series, settings, view_.callbacks(title));
    workflow::IntegrationOutputs outputs = results_.integrated;
    std::string unwritten;
    outputs.write_failed = [&](const std::string& cause) { unwritten = cause; };
    workflow::LiveResult result = job.run(outputs);
    if (!unwritten.empty()) {
      result.processed.merged.verdict.doubt("there are no integrated reflections for other programs: " + unwritten);
      for (const OutputFile* file : {outputs.expt, outputs.refl, outputs.crystfel_stream}) discard(file);
    }
    const workflow::Processed& processed = result.processed;
    const bool is_sweep = !processed.integrated.sweeps.empty();
    discard(is_sweep ? outputs.crystfel_stream : results_.xds_ascii);
    const workflow::FrameCounts& counts = processed.integrated.counts;
    Outcome outcome{1, processed.merged.verdict, counts.frames, counts.unreadable};
    std::string failure = processed.merged.sets.empty() ? cause_of_failure(outcome.verdict) : "";
    if (const std::string misfit = exchange_.misfit(is_sweep); failure.empty() && !misfit.empty())
      outcome.verdict.note(misfit + ", so that file is not written");
    try {
      if (failure.empty()) commit(run.engine(), result);
      if (processed.is_unmerged && unwritten.empty()) {
        for (const OutputFile* file : {outputs.expt, outputs.refl}) commit(*file);
        outcome.verdict.note("integrated.expt and integrated.refl are written, for ewald-merge");
      }
    } catch (const std::exception& error) {
      failure = error.what();
      outcome.verdict.fail(failure);
    }
    job.finish(failure);
    if (!processed.merged.sets.empty() && !run.quiet()) print_results(processed);
    const bool has_lost_frames =
        counts.unreadable > 0 || std::ranges::any_of(result.reception.faults, &io::stream::FaultCount::loses_frames);
    outcome.status = outcome.verdict.grade() == model::Grade::failed || has_lost_frames || !unwritten.empty() ? 1 : 0;
    return outcome;
  }

 private:
  /// The frames may be gone, so the smallest files go first, and a full disk does not cost all of them.
  void commit(Engine& engine, const workflow::LiveResult& result) {
    for (const auto& [file, content] : results_.writers(engine, result.lattice, result.processed)) {
      file.write(content);
      commit(file);
    }
    for (OutputFile& file : drafts_) file.commit();
  }

  void commit(const OutputFile& file) {
    std::ranges::find(drafts_, &file, [](const OutputFile& own) { return &own; })->commit();
  }

  void discard(const OutputFile* file) {
    drafts_.remove_if([&](const OutputFile& own) { return &own == file; });
  }

  std::list<OutputFile> drafts_;
  ResultFiles results_;
  ExchangeFiles exchange_;
  LiveView view_;
};

struct Session {
  cli::Run& run;
  const LiveOptions& options;
  const fs::path& folder;
  const ExchangeFiles& exchange;
  const workflow::ProcessingSettings& settings;
  const io::FrameList::Options& input;
  Terminal terminal{run.quiet()};

  std::optional<double> timeout() const {
    return options.timeout.empty() ? std::nullopt : std::optional(cli::positive("timeout", options.timeout));
  }

  io::stream::ReceiverSettings receiver_settings() {
    io::stream::ReceiverSettings own{options.addresses, folder, options.saves, options.keeps_running};
    constexpr double max_megabytes = 1e9, bytes_in_megabyte = 1 << 20;
    if (!options.memory.empty()) {
      own.memory_bytes = static_cast<std::size_t>(std::min(cli::positive("memory", options.memory), max_megabytes) *
                                                  bytes_in_megabyte);
    }
    own.timeout = timeout();
    own.warn = [this](const io::stream::FaultCount& fault) {
      if (fault.is_harmless()) return terminal.say(fault.text());
      terminal.warn(fault.text());
    };
    return own;
  }

  void announce() { terminal.say(fmt::format("Waiting for a series from {}", fmt::join(options.addresses, ", "))); }

  int conclude(const SeriesFolder::Outcome& outcome) {
    run.add_figure("frames", static_cast<double>(outcome.frames));
    run.add_figure("damaged", static_cast<double>(outcome.damaged));
    return std::max(run.conclude(outcome.verdict), outcome.status);
  }

  int follow() {
    SeriesFolder files(folder, exchange, terminal);
    const auto note = [this](const std::string& line) { terminal.say(line); };
    const auto series = workflow::follow_files(run.engine(), {options.followed, input, timeout(), note}, interrupted);
    SeriesFolder::Outcome outcome;
    run.measure([&] { outcome = files.process(run, *series, settings, options.followed[0]); });
    return conclude(outcome);
  }

  SeriesFolder::Outcome process(SeriesFolder& files, const std::shared_ptr<io::stream::ReceivedSeries>& frames) {
    return files.process(run, *workflow::live_series_of(run.engine(), frames, input), settings,
                         frames->description().name);
  }

  int receive_one() {
    const io::stream::ReceiverSettings wanted = receiver_settings();
    // Results of files can be made again, but the frames of a stream may be gone.
    const bool has_results =
        fs::exists(folder / ResultFiles::merged_name) || fs::exists(folder / ResultFiles::refl_name);
    if (has_results && !is_overwriting_allowed())
      throw NeedsOverwriting(folder.string() + ": it holds the results of an earlier run; name another folder");
    SeriesFolder files(folder, exchange, terminal);
    run.engine();  // Before the first frame, which would wait for it.
    io::stream::Receiver receiver(wanted, interrupted);
    announce();
    SeriesFolder::Outcome outcome;
    if (const auto frames = receiver.next()) {
      run.measure([&] { outcome = process(files, frames); });
    } else {
      outcome.verdict = io::stream::verdict_on(receiver.unreported_faults());
      outcome.verdict.fail("no frame has come");
    }
    return conclude(outcome);
  }

  int keep_receiving() {
    const io::stream::ReceiverSettings wanted = receiver_settings();
    if (exchange.crystfel_stream.has_parent_path() || exchange.xds_ascii.has_parent_path())
      throw InputError("with --keep-running, --stream-file and --xds-ascii take a name for each series' own folder");
    const OutputFile probe(folder / "series", FileKind::state);  // Refuses a folder that cannot be written.
    // A name that is refused only when a series comes would cost its frames.
    if (!exchange.crystfel_stream.empty())
      const OutputFile named(folder / exchange.crystfel_stream, FileKind::crystfel_stream);
    if (!exchange.xds_ascii.empty()) const OutputFile named(folder / exchange.xds_ascii, FileKind::xds_ascii);
    run.engine();
    io::stream::Receiver receiver(wanted, interrupted);
    announce();
    int status = 0;
    while (const auto frames = receiver.next()) {
      const io::stream::ReceivedSeries::Description& own = frames->description();
      terminal.say(fmt::format("The results of {} go to {}", own.name, own.folder.string()));
      SeriesFolder::Outcome outcome;
      try {
        const auto within = [&](const fs::path& file) { return file.empty() ? file : own.folder / file; };
        SeriesFolder files(own.folder, {within(exchange.crystfel_stream), within(exchange.xds_ascii)}, terminal);
        outcome = process(files, frames);
      } catch (const std::exception& error) {
        frames->release_before(SIZE_MAX);
        outcome.verdict.fail(error.what());
      }
      if (outcome.verdict.grade() == model::Grade::failed)
        terminal.warn(fmt::format("{}: failed: {}", own.name, cause_of_failure(outcome.verdict)));
      if (!run.quiet()) std::cerr << cli::summary(outcome.verdict);
      status = std::max(status, outcome.status);
      run.engine().take_statistics();  // Or a trace would grow for as long as the program runs.
    }
    for (const io::stream::FaultCount& fault : receiver.unreported_faults()) terminal.warn("in all, " + fault.text());
    return status;
  }
};

}  // namespace

void LiveOptions::add_to(cli::po::options_description& options) {
  namespace po = cli::po;
  auto add = options.add_options();
  add("stream", po::value(&addresses)->value_name("ADDRESS"), "receive DECTRIS's Stream V2; may be repeated");
  add("follow", po::value(&followed)->value_name("FRAMES"), "take a master or a folder that is still growing");
  add("save", po::bool_switch(&saves), "write the stream's frames to frames.nxs in the folder");
  add("keep-running", po::bool_switch(&keeps_running), "take series after series, each into a folder of its own");
  add("timeout", po::value(&timeout)->value_name("SECONDS"), "of silence that end a series (default: 60)");
  add("memory", po::value(&memory)->value_name("MB"), "for frames that wait; the rest wait on disk (default: 2048)");
}

bool LiveOptions::is_live() const {
  if (!addresses.empty() && !followed.empty()) throw InputError("give only one of --stream and --follow");
  if (addresses.empty() && (saves || keeps_running || !memory.empty()))
    throw InputError("--save, --keep-running and --memory are for --stream");
  const bool is_live = !addresses.empty() || !followed.empty();
  if (!is_live && !timeout.empty()) throw InputError("--timeout is for --stream and --follow");
  return is_live;
}

int run_live(cli::Run& run, const LiveOptions& options, const fs::path& folder, const ExchangeFiles& exchange,
             const workflow::ProcessingSettings& settings, const io::FrameList::Options& input) {
  if (!run.arguments().empty()) {
    throw InputError(fmt::format("'{}' is one word too many: --stream and --follow take one each, and --save none",
                                 run.arguments()[0]));
  }
  if (run.ranks().count() > 1 || run.repeat() > 1) throw InputError("live frames take neither MPI nor --repeat");
  const io::FrameList::NumberRange all;
  if (!options.addresses.empty() &&
      (!input.excluded_images.empty() || input.image_range.first != all.first || input.image_range.last != all.last))
    throw InputError("a stream's frames are all taken; give --save, and choose among them from that file");
  // A mistake in these would show only when the frames are there, and might cost them.
  workflow::validate(settings);
  io::stream::check_files_of(input);
  make_folder(folder);
  remove_abandoned_drafts(folder, fs::file_time_type::clock::now());
  end_series_on_signals();
  Session session{run, options, folder, exchange, settings, input};
  if (options.addresses.empty()) return session.follow();
  return options.keeps_running ? session.keep_receiving() : session.receive_one();
}

}  // namespace ewald::process
