#include "drivers/pipeline/outcome.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "drivers/cli/message.hpp"
#include "drivers/cli/progress.hpp"
#include "drivers/formats/expt.hpp"
#include "drivers/pipeline/frame_file.hpp"

namespace ewald::pipeline {
namespace {

constexpr int shell_count = 10;

void transfer(auto& message, auto& record) {
  message(record.frame, record.spots, record.crystals, record.observations, record.chunk);
}

/// Each rank makes its share of the frames, and the first gets all their records in order.
void stream_over_ranks(cli::Run& run, const Outcome& outcome, std::size_t frames, bool keeps_pixels,
                       const std::function<void(const FrameRecord&)>& sink) {
  Ranks& ranks = run.ranks();
  std::vector<std::size_t> share(ranks.share_of(frames));
  for (std::size_t place = 0; place < share.size(); ++place) share[place] = ranks.thing_at(place);
  std::size_t next = 0;
  const auto receive_until = [&](std::size_t end) {
    for (; next < end; ++next) {
      const std::vector<std::byte> bytes = ranks.receive(ranks.owner_of(next));
      cli::MessageReader message(bytes);
      FrameRecord record;
      transfer(message, record);
      sink(record);
    }
  };
  stream_frames(run.engine(), outcome.beamline, outcome.known, share, keeps_pixels, [&](const FrameRecord& record) {
    ranks.check_others();
    if (ranks.rank() > 0) {
      cli::MessageWriter message;
      transfer(message, record);
      return ranks.send(0, std::move(message.bytes));
    }
    receive_until(record.frame);
    sink(record);
    ++next;
  });
  if (ranks.rank() == 0) receive_until(frames);
}

double median_of(std::vector<double> values) {
  if (values.empty()) return NAN;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

Outcome::Outcome(cli::Run& run, const density::Structure& structure, const Experiment& experiment, bool keeps_pixels,
                 const OutputFile* frame_file)
    : truth(truth_of(run.engine(), structure, experiment)),
      beamline(run.engine(), experiment, truth),
      known{structure.cell, structure.space_group, experiment.d_min},
      settings(merge_settings(truth)) {
  const auto frames = static_cast<std::size_t>(experiment.frames);
  std::optional<FrameFile> file;
  if (frame_file != nullptr) file.emplace(*frame_file, beamline, frames);
  cli::Progress progress("frames", frames, run.quiet());
  stream_over_ranks(run, *this, frames, keeps_pixels, [&](const FrameRecord& record) {
    harvest.add(record);
    if (file) file->add(record);
    progress.update(harvest.frames, fmt::format("{} indexed", harvest.indexed));
  });
  if (file) file->close();
  if (run.ranks().rank() > 0) return;

  std::vector<double> edges;
  try {
    merged = harvest.merge(run.engine(), settings);
    edges = bragg::equal_volume_edges(merged.reflections, shell_count);
    shells = bragg::merging_statistics(merged.reflections, settings, edges);
  } catch (const InputError& error) {  // That an experiment cannot work is an answer too.
    why_unmerged = error.what();
  }
  comparison = compare(truth, beamline, harvest, merged, edges);
}

std::vector<Figure> Outcome::figures() const {
  const auto count = [](auto number) { return static_cast<double>(number); };
  const std::vector<double>& errors = comparison.orientation_errors_deg;
  const bool has_shells = !shells.empty();
  std::vector<Figure> all{{"frames", "Frames", count(harvest.frames)},
                          {"hits", "Hits", count(harvest.hits)},
                          {"indexed", "Indexed", count(harvest.indexed)},
                          {"indexed_within_1_deg", "Indexed within 1° of the truth",
                           count(std::ranges::count_if(errors, [](double e) { return e < 1; }))},
                          {"orientation_error_deg", "Median error of the orientation (°)", median_of(errors)},
                          {"observations", "Observations", count(harvest.observations.size())},
                          {"unique", "Unique reflections", count(merged.reflections.size())},
                          {"completeness", "Completeness", has_shells ? shells.back().completeness : NAN},
                          {"outer_single_i_over_sigma", "I/σ of one observation in the outer shell",
                           has_shells ? comparison.shells.back().single_i_over_sigma : NAN},
                          {"cc_half", "CC½", has_shells ? shells.back().cc_half : NAN},
                          {"cc_truth", "CC with the true intensities", comparison.intensities.correlation()},
                          {"cc_truth_outer", "The same in the outer shell",
                           has_shells ? comparison.shells.back().intensities.correlation() : NAN},
                          {"cc_flux", "CC with the true flux", comparison.flux.correlation()}};
  if (settings.anomalous) {
    all.push_back(
        {"cc_anomalous", "CC with the true anomalous differences", comparison.anomalous_differences.correlation()});
  }
  if (merged.used_reference)
    all.push_back({"reindexed_by_reference", "Crystals reindexed by the reference", count(merged.reindexed_crystals)});
  return all;
}

std::string format_summary(const Outcome& outcome) {
  std::string text = "{\n  \"version\": 1";
  for (const Figure& figure : outcome.figures()) {
    text += fmt::format(",\n  \"{}\": {}", figure.key,
                        std::isfinite(figure.value) ? fmt::format("{}", figure.value) : "null");
  }
  return text + "\n}\n";
}

std::string format_true_experiments(const Outcome& outcome, const std::filesystem::path& frames) {
  std::vector<formats::Experiment> experiments;
  for (std::size_t i = 0; i < outcome.harvest.frames; ++i) {
    const Exposure exposure = outcome.beamline.exposure(i);
    experiments.push_back(
        {fmt::format("ewald-truth-{}", i + 1), exposure.beam, outcome.beamline.detector(), exposure.crystal});
    if (!frames.empty()) experiments.back().images = {{frames, i}};
  }
  return formats::format_expt(experiments);
}

}  // namespace ewald::pipeline
