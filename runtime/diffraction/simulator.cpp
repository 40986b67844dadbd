// A shot's graph: one Pixels task for each run of leaves, then, with observations, the two sums over all leaves.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "codelets/diffraction/keyed_sums.hpp"
#include "codelets/diffraction/pixels.hpp"
#include "runtime/diffraction/diffraction.hpp"
#include "runtime/diffraction/plan.hpp"
#include "runtime/engine/input.hpp"
#include "runtime/engine/reduction.hpp"

namespace ewald::diffraction {

struct PlannedShot::State {
  Shot shot;
  Request request;
  Plan plan;
  std::shared_ptr<const State> haloes{};  // If they are sampled apart from the Bragg peaks, which the rest then is.
};

namespace {

/// Summing and freeing the pieces in groups lets most of that happen while other pixels are still being computed.
constexpr std::size_t pieces_at_once = 16;
constexpr std::size_t max_scratch_bytes = std::size_t{64} << 20;

/// One scratch buffer for all of a simulator's shots, so that each worker holds one copy, of one size. With a buffer
/// for each shot, cut in a different way each time, a stream on cores and GPUs fills the host's pool with spare blocks.
class SharedScratch {
 public:
  Buffer<std::byte> of_at_least(Engine& engine, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (buffer_.size() < bytes) buffer_ = engine.temporary<std::byte>(bytes, "scratch");
    return buffer_;
  }

 private:
  std::mutex mutex_;
  Buffer<std::byte> buffer_;
};

/// A planned shot with its inputs registered. It holds all that is needed to run it again.
struct Job {
  std::shared_ptr<const PlannedShot::State> planned;
  const Shot& shot;  // These three are its parts.
  const Request& request;
  const Plan& plan;
  Buffer<const std::byte> beam, crystal;
  Buffer<const PlacedPanel> panels;
  std::shared_ptr<SharedScratch> scratch;
  std::shared_ptr<const Job> haloes{};
};

struct TaskOutputs {
  Buffer<double> image, derivatives, curvatures, means, acceptance, leaf_sums;
  Buffer<KeyedTerm> leaf_terms;
};

/// The likelihood's sums over all leaves.
struct Totals {
  Array<double> dense, keyed, hessian;
};

void submit_task(Item& item, const Job& job, const Pixels::Params& params, const TaskOutputs& out,
                 const Buffer<std::byte>& scratch) {
  const StructureFactors::State& table = *job.shot.structure_factors.state();
  const PixelSelection::State* const list = job.shot.pixels.state();
  const Observations::State* const observed = job.shot.observations.state();
  item.submit<Pixels>(params, job.beam, job.crystal, job.panels, table.rows.buffer, table.values.buffer,
                      table.scale_factors.buffer, list != nullptr ? list->pixels.buffer : Buffer<const ListedPixel>(),
                      out.leaf_sums.empty() ? Buffer<const ObservedPixel>() : observed->pixels.buffer, out.image,
                      out.derivatives, out.curvatures, out.means, out.acceptance, out.leaf_sums, out.leaf_terms,
                      scratch);
}

void submit_pixels(Item& item, const Job& job, const Pixels::Params& params, TaskOutputs out,
                   const Buffer<std::byte>& scratch) {
  if (!job.haloes) return submit_task(item, job, params, out, scratch);
  const std::array terms{item.engine().temporary<double>(params.count, "peaks"),
                         item.engine().temporary<double>(params.count, "haloes")};
  const Buffer<double> sum = std::exchange(out.image, terms[0]);
  submit_task(item, job, params, out, scratch);
  Pixels::Params of_haloes = pixel_params(job.haloes->plan, job.haloes->shot, job.haloes->request, 0);
  of_haloes.first = params.first;
  of_haloes.count = params.count;
  submit_task(item, *job.haloes, of_haloes, {.image = terms[1]}, scratch);
  sum_leaves(item, terms, sum);
}

Cost cost_of(const Job& job, const Pixels::Params& params) {
  return Pixels::cost(params) + (job.haloes ? job.haloes->plan.cost_of_pixel * params.count : Cost{});
}

/// Haloes are broad and reach every pixel, so they should not pay for the subpixels of narrow peaks. Whatever is no
/// plain sum of the two needs both in one task.
bool samples_haloes_apart(const Shot& shot, const Request& request) {
  return !states_sampling(shot) && request.image && request.parameters.empty() && !request.means &&
         !request.general_path_only && shot.observations.state() == nullptr;
}

Result allocate_result(Engine& engine, const Request& request, const Pixels::Params& whole) {
  const auto columns = [&](std::size_t count) { return engine.array<double>(count * whole.count); };
  return {.image = columns(request.image ? 1 : 0),
          .derivatives = columns(request.derivative_images ? whole.settings.derivatives : 0),
          .curvatures = columns(whole.settings.curvatures),
          .means = columns(request.means ? 4 : 0),
          .solid_angle_polarization = columns(request.solid_angle_polarization ? 1 : 0)};
}

/// Cancelling skips only the tasks that have not started, so those of a long shot on cores are kept short.
std::size_t leaves_of_short_task(const Engine& engine, Cost whole, std::size_t leaves) {
  constexpr double seconds_of_task = 0.2;
  constexpr double max_tasks = 2000;  // Well within what the engine queues, so that submitting does not wait.
  if (engine.workers().cuda > 0) return leaves;
  const double tasks = std::clamp(whole.cpu / seconds_of_task, 1.0, max_tasks);
  return static_cast<std::size_t>(std::ceil(static_cast<double>(leaves) / tasks));
}

/// On a GPU, only the pixels that pass screening take long, and a task with too few of them to fill it still takes as
/// long as one. So unless copies are a large part of the work, and have to overlap it, only those pixels count.
std::vector<Range> runs_for_workers(Item& item, const Job& job, Cost cost, std::size_t leaves) {
  constexpr double max_link_share = 0.2;
  const double bright_share = job.plan.cost_of_pixel.cuda / job.plan.cost_of_bright_pixel.cuda;
  const bool is_sparse = bright_share < 1 && !job.haloes && cost.link < max_link_share * cost.cuda;
  if (!is_sparse || !item.keeps_to_gpus()) return item.split_tapered(cost, leaves);
  const auto bright_leaves = static_cast<std::size_t>(std::ceil(bright_share * static_cast<double>(leaves)));
  std::vector<Range> runs = item.split_tapered(cost, bright_leaves);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::size_t first = i * leaves / runs.size();
    runs[i] = {first, (i + 1) * leaves / runs.size() - first};
  }
  return runs;
}

/// The engine's runs of leaves, cut further where a task's scratch buffer would be too large, or its time too long.
std::vector<Range> split_leaves(Item& item, const Job& job, const Pixels::Params& whole, const Result& result) {
  const double bytes = 8.0 * (result.image.size() + result.derivatives.size() + result.curvatures.size() +
                              result.means.size() + result.solid_angle_polarization.size());
  const std::size_t most = std::clamp<std::size_t>(
      max_scratch_bytes / ScratchLayout(whole, leaf_pixels).bytes, 1,
      leaves_of_short_task(item.engine(), cost_of(job, whole), (whole.count + leaf_pixels - 1) / leaf_pixels));
  std::vector<Range> runs;
  const Cost cost = cost_of(job, whole) + Cost::of_link(bytes);
  const std::size_t leaves = (whole.count + leaf_pixels - 1) / leaf_pixels;
  item.place<Pixels>(cost, leaves);
  for (const Range& run : runs_for_workers(item, job, cost, leaves)) {
    for (std::size_t first = run.first; first < run.end(); first += most) {
      runs.push_back({first, std::min(most, run.end() - first)});
    }
  }
  return runs;
}

[[noreturn]] void refuse_variances(const Job& job, const Array<double>& image, double count) {
  const Observations::State& observed = *job.shot.observations.state();
  for (std::size_t i = 0; i < image.size(); ++i) {
    const ObservedPixel& pixel = observed.pixels.values[i];
    const double variance = image[i] + pixel.background + observed.readout_sigma * observed.readout_sigma;
    if (pixel.weight != 0 && !(variance > 0)) {
      throw RowError(RowError::List::observations, i,
                     fmt::format("the pixel is trusted, but its variance (image + background + "
                                 "readout_sigma_photons squared) is {}, which is not positive",
                                 variance));
    }
  }
  throw InputError(fmt::format("likelihood: {} trusted pixels have a variance that is not positive", count));
}

Likelihood unpack(const Job& job, const LikelihoodSettings& settings, const Totals& totals) {
  Likelihood likelihood{.target = totals.dense[leaf_sum::target], .scale_hessian = totals.hessian};
  if (job.request.scale_gradient) likelihood.scale_gradient = totals.keyed.slice(0, settings.first_panel_key);
  if (job.request.log_scale_derivative) likelihood.by_log_scale = totals.dense.span().back();
  std::size_t panel_key = settings.first_panel_key;
  for (std::size_t p = 0; p < job.request.parameters.size(); ++p) {
    std::vector<double>& sums = likelihood.derivatives.emplace_back();
    if (!is_per_panel(job.request.parameters[p])) {
      sums.push_back(totals.dense[leaf_sum::derivatives + p]);
      continue;
    }
    for (std::size_t key = panel_key++; key < totals.keyed.size(); key += settings.panel_parameters) {
      sums.push_back(totals.keyed[key]);
    }
  }
  return likelihood;
}

void sum_dense(Item& item, std::span<const Buffer<double>> pieces, const Buffer<double>& total) {
  std::vector<Buffer<double>> joined;
  for (; pieces.size() > pieces_at_once; pieces = pieces.subspan(pieces_at_once)) {
    std::size_t size = 0;
    for (const Buffer<double>& piece : pieces.first(pieces_at_once)) size += piece.size();
    joined.push_back(item.engine().temporary<double>(size, "leaf_sums"));
    item.submit<Concatenate>({}, pieces.first(pieces_at_once), joined.back());
  }
  joined.insert(joined.end(), pieces.begin(), pieces.end());
  sum_leaves(item, joined, total);
}

/// A chain of tasks, in which each starts from the sums of the one before.
void sum_by_key(Item& item, const KeyedSums::Params& params, std::span<const Buffer<KeyedTerm>> pieces,
                const Totals& totals) {
  Buffer<double> gradient;
  Buffer<double> hessian;
  while (!pieces.empty()) {
    const auto group = pieces.first(std::min(pieces.size(), pieces_at_once));
    pieces = pieces.subspan(group.size());
    const auto next = [&](const Array<double>& total) {
      return pieces.empty() ? item.output(total, "likelihood") : item.engine().temporary<double>(total.size());
    };
    const Buffer<double> gradient_before = std::exchange(gradient, next(totals.keyed));
    const Buffer<double> hessian_before = std::exchange(hessian, next(totals.hessian));
    item.submit<KeyedSums>(params, group, gradient_before, hessian_before, gradient, hessian);
  }
}

Future<Result> submit_job(Engine& engine, const std::shared_ptr<const Job>& job, int room_steps) {
  Item item(engine);
  const Pixels::Params whole = pixel_params(job->plan, job->shot, job->request, room_steps);
  const LikelihoodSettings& likelihood = whole.likelihood;
  const bool has_likelihood = job->shot.observations.state() != nullptr;
  const std::size_t width = has_likelihood ? leaf_sum::derivatives + whole.settings.derivatives : 0;
  const Result result = allocate_result(engine, job->request, whole);
  const std::vector<Range> runs = split_leaves(item, *job, whole, result);
  std::size_t longest = std::ranges::max(runs, {}, &Range::count).count * leaf_pixels;
  if (!item.may_use_gpus()) longest = std::min<std::size_t>(longest, Pixels::chunk_pixels);
  const auto scratch = job->scratch->of_at_least(engine, ScratchLayout(whole, longest).bytes);

  std::vector<Buffer<double>> leaf_sums;
  std::vector<Buffer<KeyedTerm>> leaf_terms;
  for (const Range& run : runs) {
    item.set_leaves(run);
    Pixels::Params params = whole;
    params.first = run.first * leaf_pixels;
    params.count = std::min<std::size_t>(run.count * leaf_pixels, whole.count - params.first);
    const auto rows_of = [&](const Array<double>& array, std::string_view name) {
      const std::size_t columns = array.size() / whole.count;
      return item.output(array.slice(params.first * columns, params.count * columns), name);
    };
    leaf_sums.push_back(engine.temporary<double>(run.count * width, "leaf_sums"));
    leaf_terms.push_back(engine.temporary<KeyedTerm>(run.count * likelihood.terms_per_leaf, "leaf_terms"));
    submit_pixels(
        item, *job, params,
        {rows_of(result.image, "image"), rows_of(result.derivatives, "derivatives"),
         rows_of(result.curvatures, "curvatures"), rows_of(result.means, "means"),
         rows_of(result.solid_angle_polarization, "solid_angle_polarization"), leaf_sums.back(), leaf_terms.back()},
        scratch);
  }
  if (!has_likelihood) return item.finish([result] { return Result(result); });

  const std::size_t panel_keys = likelihood.panel_parameters * job->plan.panels.size();
  const Totals totals{engine.array<double>(width), engine.array<double>(likelihood.first_panel_key + panel_keys),
                      engine.array<double>(job->request.scale_hessian ? likelihood.first_panel_key : 0)};
  item.set_priority(1);  // These end the shot and free its memory.
  sum_dense(item, leaf_sums, item.output(totals.dense, "likelihood"));
  if (!totals.keyed.empty()) sum_by_key(item, {likelihood.terms_per_leaf}, leaf_terms, totals);
  return item.finish([&engine, job, room_steps, result, likelihood, totals] {
    const double bad_variances = totals.dense[leaf_sum::bad_variances];
    if (bad_variances > 0) refuse_variances(*job, result.image, bad_variances);
    if (totals.dense[leaf_sum::overflows] > 0) {
      *job->shot.observations.state()->room_steps = room_steps + 1;
      return submit_job(engine, job, room_steps + 1);
    }
    Result complete = result;
    complete.likelihood = unpack(*job, likelihood, totals);
    return ready_future(std::move(complete));
  });
}

}  // namespace

struct Simulator::Latest {
  explicit Latest(Engine& engine) : beam(engine, "beam"), crystal(engine, "crystal"), panels(engine, "detector") {}

  Job job_of(const PlannedShot& planned) {
    Job job = register_inputs(planned.state());
    if (planned.state()->haloes) job.haloes = std::make_shared<const Job>(register_inputs(planned.state()->haloes));
    return job;
  }

  Job register_inputs(const std::shared_ptr<const PlannedShot::State>& planned) {
    const Plan& plan = planned->plan;
    const std::scoped_lock lock(mutex);
    beam.set(plan.beam.bytes());
    crystal.set(plan.crystal.bytes());
    panels.set(plan.panels);
    return {planned, planned->shot, planned->request, plan, beam.buffer(), crystal.buffer(), panels.buffer(), scratch};
  }

  std::mutex mutex;
  Input<std::byte> beam, crystal;
  Input<PlacedPanel> panels;
  std::shared_ptr<SharedScratch> scratch = std::make_shared<SharedScratch>();
};

PlannedShot::PlannedShot(Shot shot, Request request) {
  validate(shot, request);
  std::shared_ptr<const State> haloes;
  if (shot.diffuse && shot.diffuse->bragg && samples_haloes_apart(shot, request)) {
    shot.diffuse->bragg = false;
    haloes = std::make_shared<const State>(State{shot, {}, make_plan(shot, {})});
    shot.diffuse.reset();
  }
  Plan plan = make_plan(shot, request);
  state_ = std::make_shared<const State>(State{std::move(shot), std::move(request), std::move(plan), haloes});
}

Simulator::Simulator(Engine& engine) : engine_(&engine), latest_(std::make_shared<Latest>(engine)) {}

Future<Result> Simulator::submit(const PlannedShot& planned) {
  const Observations::State* const observed = planned.state()->shot.observations.state();
  return submit_job(*engine_, std::make_shared<const Job>(latest_->job_of(planned)),
                    observed != nullptr ? observed->room_steps->load() : 0);
}

Buffer<double> Simulator::add_image(Item& item, const Shot& shot) {
  Shot unobserved = shot;
  unobserved.observations = {};
  const Job job = latest_->job_of(PlannedShot(std::move(unobserved)));
  const Pixels::Params params = pixel_params(job.plan, job.shot, job.request, 0);
  item.place<Pixels>(cost_of(job, params));
  Buffer<double> image = engine_->temporary<double>(params.count, "image");
  submit_pixels(item, job, params, {.image = image},
                job.scratch->of_at_least(*engine_, ScratchLayout(params, params.count).bytes));
  return image;
}

}  // namespace ewald::diffraction
