#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/dark_frames.hpp"
#include "runtime/bragg/scale/faulty_frames.hpp"
#include "runtime/bragg/scale/scale_model.hpp"
#include "runtime/bragg/scale/sweep_fit.hpp"

namespace ewald::bragg {
namespace {

constexpr int min_cycles = 4, max_cycles = 8;
constexpr double converged_change = 0.03;  // Of ln K, in sigmas of the observations.
/// As simulated sweeps show them, with mosaicities up to 0.3°.
constexpr float partiality_error = 0.05F, near_axis_error = 5e-4F, cut_spot_error = 0.03F;

// In degrees.
constexpr double scale_spacing = 3, b_spacing = 20;
constexpr double max_segment_range = 720, max_sweep_range = 360'000;
constexpr double min_range_for_beam = 5, min_range_for_surface = 20;
constexpr double max_beam_miss = 2;  // R.m.s. With more, the angles are not those of these indices.

constexpr std::size_t min_rows_for_interval = 10, min_rows_for_beam = 100, min_rows_for_surface = 500;
constexpr std::size_t rows_for_start = 4000;  // Of a segment. More would not make it better.
constexpr std::size_t sample_for_parameter = 300, sample_for_frame = 40;

/// A sweep's reflections each lie on the Ewald sphere at their angle, s0(φ) . q = -|q|² / 2, which is linear in s0's
/// three vectors. So a table needs no experiment for the directions of its rays.
std::optional<Mat3> fit_beam(const SweepSegment& segment, std::span<const SweepFit::Place> places) {
  NormalEquations<9> equations;
  double squares = 0;
  for (const SweepFit::Place& place : places) {
    const Mat3 row = outer(segment.beam_basis(place.phi), unit(place.q));
    double flat[9];
    for (int i = 0; i < 9; ++i) flat[i] = row.row[i / 3][i % 3];
    equations.add(flat, -length(place.q) / 2);
  }
  double x[9];
  if (!equations.solve(x)) return {};
  const Mat3 beam = from_rows({x[0], x[1], x[2]}, {x[3], x[4], x[5]}, {x[6], x[7], x[8]});
  for (const SweepFit::Place& place : places) {
    const Vec3 s0 = segment.beam_basis(place.phi) * beam;
    squares += std::pow((dot(s0, unit(place.q)) + length(place.q) / 2) / length(s0), 2);
  }
  if (!(std::sqrt(squares / static_cast<double>(places.size())) < max_beam_miss * degree)) return {};
  return beam;
}

class SweepModel : public ScaleModel {
 public:
  explicit SweepModel(const ScalingData& data)
      : data_(data), box_sums_(data.engine.constant(data.table.i_sum, "box_sums")) {
    std::uint32_t end = 0;
    for (const Observations::Crystal& entry : data.table.crystals) {
      end += entry.count;
      frames_.push_back({end, 0, 0});
    }
    for (std::size_t first = 0, i = 1; i <= frames_.size(); ++i) {
      if (i < frames_.size() && !data.table.crystals[i].starts_sweep) continue;
      add_sweep(std::span(frames_).subspan(first, i - first));
      first = i;
    }
    const double mean = std::reduce(log_scales_.begin(), log_scales_.end()) / static_cast<double>(log_scales_.size());
    for (double& own : log_scales_) own -= mean;
    fit_ = std::make_unique<SweepFit>(data.engine, segments_, log_scales_);
  }

  std::size_t sample_size() const override {
    const std::size_t parameters = segments_.back().first_parameter + segments_.back().size();
    return data_.settings.scale ? std::max(sample_for_parameter * parameters, sample_for_frame * frames_.size()) : 0;
  }

  void apply(Item& item, const SortedTerms& terms) const override {
    const auto frames = item.copy_in<SweepFrameRows>(frames_, "frames");
    const auto segments = item.copy_in<SweepSegment>(segments_, "segments");
    const auto parameters = item.copy_in<float>(fit_->parameters(), "scale_parameters");
    for (const SortedTerms::Share& share : terms.shares()) {
      ApplySweepScales::Params params{data_.terms};
      if (data_.settings.scale) params = {data_.terms, partiality_error, near_axis_error};
      params.observations = share.terms.size();
      params.first_rank = share.first_rank;
      item.set_owner(share.owner);
      data_.buffers.submit<ApplySweepScales>(item, params, frames, segments, parameters, box_sums_, terms.ranks(),
                                             share.terms);
    }
  }

  bool refine(const SortedTerms& terms, int cycle) override {
    if (cycle == 0) place_sample(terms.sample());
    // Frames are judged once the smooth scales have had their say.
    if (cycle >= 2 && data_.settings.reject_outliers)
      mark_faulty_frames(terms.sample(), sampled_frames_, data_.weighting, frames_);
    const double change = fit_->step(terms.sample(), data_.weighting);
    return cycle + 1 < (change < converged_change ? min_cycles : max_cycles);
  }

  void describe(MergeResult& result) const override {
    const std::vector<float> parameters = fit_->parameters();
    result.absorption_surfaces = std::ranges::count(segments_, true, &SweepSegment::has_surface);
    result.scales.resize(frames_.size());
    for (std::uint32_t i = 0, first = 0; i < frames_.size(); first = frames_[i++].end) {
      if (frames_[i].is_faulty) result.faulty_frames.push_back(i);
      if (frames_[i].is_blank) {
        result.scales[i].standing = Standing::blank;
        continue;
      }
      const float phi = first < frames_[i].end ? data_.table.phi[(first + frames_[i].end) / 2] : NAN;
      if (!std::isfinite(phi)) {
        if (i > 0 && frames_[i].first_segment == frames_[i - 1].first_segment) result.scales[i] = result.scales[i - 1];
        continue;
      }
      const SweepSegment& own = segments_[frames_[i].segment_at(segments_.data(), phi)];
      result.scales[i].log_scale = log_scale_at(own, parameters.data(), phi, {});
      result.scales[i].b_factor = own.between(phi, own.b_knots).of(&parameters[own.first_parameter + own.scale_knots]);
    }
  }

 private:
  bool is_used(std::size_t row) const {
    return data_.columns.stored_partiality(row) >= data_.terms.min_partiality && std::isfinite(data_.table.phi[row]) &&
           data_.columns.is_usable(row);
  }

  /// Calls take(row) for every `stride`-th row of a sweep, if it is used.
  void for_used_rows(RowRange rows, std::span<const SweepFrameRows> frames, std::size_t stride,
                     const auto& take) const {
    auto frame = frames.begin();
    for (std::size_t i = rows.first; i < rows.end; i += stride) {
      while (i >= frame->end) ++frame;
      if (!frame->is_blank && is_used(i)) take(i);
    }
  }

  void add_sweep(std::span<SweepFrameRows> frames) {
    const std::size_t sweep = first_segments_.size();
    const RowRange rows = data_.crystals[sweep];
    if (data_.settings.scale || data_.settings.reject_outliers) mark_dark_frames(data_, rows.first, frames);
    first_segments_.push_back(segments_.size());
    float from = INFINITY, to = -INFINITY;
    std::size_t used = 0;
    for_used_rows(rows, frames, 1, [&](std::size_t i) {
      from = std::min(from, data_.table.phi[i]);
      to = std::max(to, data_.table.phi[i]);
      ++used;
    });
    if (to - from > max_sweep_range) throw InputError("the angles of one sweep span more than 1000 turns");
    const float range = to > from ? to - from : 1;
    const auto count = static_cast<std::uint32_t>(std::ceil(range / max_segment_range));
    segments_.resize(segments_.size() + count);
    const std::span<SweepSegment> own(&segments_[first_segments_.back()], count);
    for (std::uint32_t k = 0; k < count; ++k) {
      own[k].range = range / static_cast<float>(count);
      own[k].from = used > 0 ? from + static_cast<float>(k) * own[k].range : 0;
    }

    for (SweepFrameRows& frame : frames) {
      frame.first_segment = first_segments_.back();
      frame.segments = count;
    }

    std::vector<std::vector<std::uint32_t>> chosen(count);
    const SweepFrameRows whole{rows.end, 0, count};
    const std::size_t stride = used / (count * rows_for_start) + 1;
    if (data_.settings.scale) {
      for_used_rows(rows, frames, stride,
                    [&](std::size_t i) { chosen[whole.segment_at(own.data(), data_.table.phi[i])].push_back(i); });
    }
    for (std::uint32_t k = 0; k < count; ++k) start_segment(sweep, chosen[k], stride, own[k]);
  }

  /// `rows` are every `stride`-th of its own.
  void start_segment(std::size_t sweep, std::span<const std::uint32_t> rows, std::size_t stride,
                     SweepSegment& segment) {
    const auto knots = [&](double spacing) {
      const auto supported =
          static_cast<double>(std::max<std::size_t>(rows.size() * stride / min_rows_for_interval, 1));
      return 1 + static_cast<int>(std::min(std::ceil(segment.range / spacing), supported));
    };
    segment.scale_knots = knots(scale_spacing);
    segment.b_knots = knots(b_spacing);
    std::vector<SweepFit::Place> places;
    double found = 0, expected = 0;
    for (const std::uint32_t row : rows) {
      const Vec3 q = places.emplace_back(SweepFit::Place{0, data_.table.phi[row], data_.q_of(sweep, row)}).q;
      data_.wilson.add(static_cast<float>(dot(q, q)), data_.columns.corrected_intensity(row),
                       data_.columns.stored_partiality(row), found, expected);
    }
    log_scales_.push_back(WilsonCurve::log_scale(found, expected));
    if (segment.range >= min_range_for_beam && rows.size() >= min_rows_for_beam) {
      const std::optional<Mat3> beam = fit_beam(segment, places);
      segment.has_beam = beam.has_value();
      segment.beam = beam.value_or(Mat3{});
    }
    segment.has_surface = data_.settings.corrects_absorption && segment.has_beam &&
                          segment.range >= min_range_for_surface && rows.size() >= min_rows_for_surface;
    // Of several inputs, one may have no box sums at all.
    const auto is_summed = [this](std::uint32_t row) { return !std::isnan(data_.table.i_sum[row]); };
    if (!data_.table.i_sum.empty() && std::ranges::any_of(rows, is_summed)) segment.cut_spot_error = cut_spot_error;
    segment.first_parameter = parameters_;
    parameters_ += segment.size();
  }

  void place_sample(const TermSample& sample) {
    std::vector<std::uint32_t> sweep_of(segments_.size());
    for (std::size_t sweep = 0; sweep < first_segments_.size(); ++sweep) sweep_of[first_segments_[sweep]] = sweep;
    sampled_frames_.reserve(sample.terms.size());
    for (const Term& term : sample.terms) {
      const std::uint32_t row = term.row;
      const auto frame = std::ranges::upper_bound(frames_, row, {}, &SweepFrameRows::end);
      const float phi = std::isfinite(data_.table.phi[row]) ? data_.table.phi[row] : 0;
      sampled_frames_.push_back(frame - frames_.begin());
      fit_->add_term({frame->segment_at(segments_.data(), phi), phi, data_.q_of(sweep_of[frame->first_segment], row)});
    }
  }

  const ScalingData& data_;
  Buffer<const float> box_sums_;
  std::vector<SweepFrameRows> frames_;
  std::vector<SweepSegment> segments_;
  std::vector<std::uint32_t> first_segments_;  // Of each sweep.
  std::vector<double> log_scales_;             // Of each segment, at the start.
  std::uint32_t parameters_ = 0;
  std::vector<std::uint32_t> sampled_frames_;
  std::unique_ptr<SweepFit> fit_;
};

}  // namespace

std::unique_ptr<ScaleModel> make_sweep_model(const ScalingData& data) { return std::make_unique<SweepModel>(data); }

}  // namespace ewald::bragg
