#include "runtime/bragg/integrate/early_plan.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>
#include <utility>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/integrate/frame_contents.hpp"

namespace ewald::bragg {
namespace {

/// In radii of the disc, which is three sigmas of a spot. A centre that is off by the first costs a fit 1 %. Shifts are
/// largest in the detector's corners, so the reflections with a signal lose far less.
constexpr double max_rms_shift = 1.0 / 15, max_shift = 0.2;
/// Of a frame's reflections. A few lie just outside the detector or the resolution limit in only one of the plans.
constexpr double max_unpredicted_share = 0.002;
constexpr float max_change_of_disc_px = 0.5F;  // One step of radii_about.
constexpr std::uint32_t no_counterpart = UINT32_MAX;

/// The two searches may have chosen different ones of the equivalent settings.
std::vector<std::uint32_t> find_counterparts(const SweepResult& early, const SweepResult& planned) {
  Mat3 change = early.experiment.crystal.value().axes * inverse(planned.experiment.crystal.value().axes);
  for (Vec3& row : change.row) row = rounded(row);
  const auto indices_of = [](const SweepPassage& own) { return std::tuple<int, int, int>(own.h, own.k, own.l); };
  const double max_frames_apart = 180 / std::abs(planned.experiment.sweep.step);  // Further is another turn.
  std::vector<std::uint32_t> counterparts(planned.passages.size(), no_counterpart);
  for (std::size_t i = 0; i < counterparts.size(); ++i) {
    const SweepPassage& own = planned.passages[i];
    const Vec3 hkl = change * model::to_vector({own.h, own.k, own.l});
    const std::tuple<int, int, int> wanted(hkl.x, hkl.y, hkl.z);
    for (const SweepPassage* other = std::ranges::lower_bound(early.passages, wanted, {}, indices_of);
         other != early.passages.end() && indices_of(*other) == wanted; ++other) {
      if (other->panel == own.panel && std::abs(other->z - own.z) < max_frames_apart &&
          std::hypot(other->x - own.x, other->y - own.y) <= max_shift * early.radii.disc)
        counterparts[i] = static_cast<std::uint32_t>(other - early.passages.begin());
    }
  }
  return counterparts;
}

/// The early passage that stands for a final one, or null.
const SweepPassage* counterpart_of(std::size_t passage, const EarlyPlan& early) {
  return early.counterparts[passage] == no_counterpart ? nullptr : &early.plan.passages[early.counterparts[passage]];
}

bool lies_on(int frame, const SweepPassage* passage) {
  return passage != nullptr && frame >= passage->first_frame && frame <= passage->last_frame;
}

/// Directs frames at the early predictions, and keeps what is measured there.
class EarlyFrames {
 public:
  explicit EarlyFrames(EarlyPlan& early) : early_(early), contents_(early.plan.experiment.sweep, early.plan.passages) {}

  Frame direct(std::size_t index, Frame frame) const {
    frame.beam = early_.plan.experiment.beam;
    frame.detector = early_.plan.experiment.detector;
    frame.crystals.clear();
    contents_.add_centres(index, 0, frame.centres.emplace());
    return frame;
  }

  void keep(std::size_t index, const FrameResult& result) {
    early_.measurements.resize(contents_.starts().back());
    early_.is_measured.resize(early_.plan.experiment.sweep.frames);
    contents_.for_each(index, [&](std::size_t place, const SweepPassage& own, std::size_t partial) {
      require_centre(result, place, own);
      early_.measurements[partial] = result.measurements[place];
    });
    early_.is_measured[index] = 1;
  }

 private:
  EarlyPlan& early_;
  FrameContents contents_;
};

/// What a frame that the early plan has measured gives the final passages.
FrameResult result_for(Engine& engine, const SweepResult& planned, const FrameContents& contents, std::size_t index,
                       const EarlyPlan& early) {
  constexpr Measurement unmeasured{NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, 0, false, false};
  const int frame = planned.experiment.sweep.first_frame + static_cast<int>(index);
  const std::size_t count = contents.starts()[index + 1] - contents.starts()[index];
  FrameResult result{.beam = planned.experiment.beam,
                     .detector = planned.experiment.detector,
                     .radii = planned.radii,
                     .reflections = engine.array<Reflection>(count),
                     .measurements = engine.array<Measurement>(count)};
  contents.for_each(index, [&](std::size_t place, const SweepPassage& own, std::size_t /*partial*/) {
    const SweepPassage* const other = counterpart_of(&own - planned.passages.data(), early);
    result.reflections[place] = centre_of(own);
    result.measurements[place] =
        lies_on(frame, other) ? early.measurements[other->first_partial + frame - other->first_frame] : unmeasured;
  });
  return result;
}

}  // namespace

EarlyPlan plan_early(Engine& engine, const SweepSettings& settings, const model::Experiment& sweep,
                     const model::ReflectionTable& spots) try {
  model::Experiment first_part = sweep;
  first_part.sweep.frames = static_cast<int>(spots.crystals.size());
  SweepResult plan = plan_sweep(engine, settings, first_part, spots);
  if (plan.passages.empty() || !plan.other_passages.empty()) return {};
  plan.experiment.sweep.frames = sweep.sweep.frames;
  plan.passages = predict_sweep(engine, plan.experiment, settings.d_min);
  return {std::move(plan)};
} catch (const InputError&) {
  return {};  // The final plan tells whether the sweep has a fault.
}

void measure_early(Engine& engine, const SweepSettings& settings, const FrameSource& source, EarlyPlan& early,
                   const std::stop_token& stop) try {
  if (early.plan.passages.empty()) return;
  Settings measuring = settings;
  measuring.forget_indexing();
  measuring.radii = early.plan.radii;
  EarlyFrames frames(early);
  FrameSource directed = source.until(stop);
  directed.read = [&](std::size_t index) { return frames.direct(index, source.read(index)); };
  Integrator(engine, measuring).stream(directed, [&](std::size_t index, const FrameResult& result) {
    if (result.damage.empty()) frames.keep(index, result);
    return !stop.stop_requested();
  });
} catch (const InputError&) {
  return;  // The source has ended. What is left is measured with the final plan.
}

void compare_plans(EarlyPlan& early, SweepResult& planned) {
  if (early.plan.passages.empty() || planned.passages.empty() || !planned.other_passages.empty() ||
      std::abs(planned.radii.disc - early.plan.radii.disc) > max_change_of_disc_px)
    return;
  early.counterparts = find_counterparts(early.plan, planned);
  struct Sums {
    double shares = 0, unpredicted = 0, squared_shifts = 0;
  };
  const model::Sweep& sweep = planned.experiment.sweep;
  const model::Profile& profile = planned.experiment.profile;
  const SweepGeometry geometry = to_geometry(sweep);
  std::vector<Sums> frames(sweep.frames);
  for (std::size_t i = 0; i < planned.passages.size(); ++i) {
    const SweepPassage& own = planned.passages[i];
    const double width = geometry.width(rocking_angle(profile.mosaicity, profile.broadening, own.d) * degree, own.zeta);
    const SweepPassage* const other = counterpart_of(i, early);
    const double squared_shift = other == nullptr ? 0 : std::pow(other->x - own.x, 2) + std::pow(other->y - own.y, 2);
    const auto share_below = [&](int z) {
      return std::erf(static_cast<float>((z - own.z) / (width * std::numbers::sqrt2))) / 2;
    };
    float below = share_below(own.first_frame - 1);
    for (int frame = own.first_frame; frame <= own.last_frame; ++frame) {
      const float above = share_below(frame), share = above - std::exchange(below, above);
      Sums& sums = frames[frame - sweep.first_frame];
      sums.shares += share;
      if (lies_on(frame, other)) {
        sums.squared_shifts += share * squared_shift;
      } else {
        sums.unpredicted += share;
      }
    }
  }
  std::vector<std::uint8_t> serves(frames.size());
  std::ranges::transform(frames, serves.begin(), [&](const Sums& own) {
    return own.unpredicted < max_unpredicted_share * own.shares &&
           own.squared_shifts <= std::pow(max_rms_shift * early.plan.radii.disc, 2) * own.shares;
  });
  if (std::ranges::count(serves, 1) == 0) return;
  early.serves = std::move(serves);
  planned.radii = early.plan.radii;
}

void measure_sweep(Engine& engine, const SweepSettings& settings, SweepResult& planned, const Integrator::Reader& read,
                   const SweepPass& pass, EarlyPlan& early, const FrameSink& unreadable) {
  if (early.serves.empty()) return measure_sweep(engine, settings, planned, read, pass);
  const FrameContents contents(planned.experiment.sweep, planned.passages);
  EarlyFrames frames(early);
  const auto mixed_pass = [&](SweepStage stage, const Integrator& integrator, const Integrator::Reader& read_planned,
                              const FrameSink& sink) {
    const Integrator::Reader read_either = [&](std::size_t index) {
      return early.serves[index] != 0 ? frames.direct(index, read(index)) : read_planned(index);
    };
    const FrameSink take = [&](std::size_t index, const FrameResult& result) {
      if (early.serves[index] == 0 || !result.damage.empty()) return sink(index, result);
      frames.keep(index, result);
      sink(index, result_for(engine, planned, contents, index, early));
    };
    if (early.is_measured.empty()) return pass(stage, integrator, read_either, take);

    std::vector<std::size_t> left;
    for (std::size_t index = 0; index < early.serves.size(); ++index) {
      if (early.serves[index] != 0 && early.is_measured[index] != 0) {
        sink(index, result_for(engine, planned, contents, index, early));
      } else {
        left.push_back(index);
      }
    }
    const auto read_left = [&](std::size_t place) { return read_either(left[place]); };
    integrator.stream(left.size(), read_left, [&](std::size_t place, const FrameResult& result) {
      if (!result.damage.empty()) unreadable(left[place], result);
      take(left[place], result);
      return true;
    });
  };
  measure_sweep(engine, settings, planned, read, mixed_pass);
}

}  // namespace ewald::bragg
