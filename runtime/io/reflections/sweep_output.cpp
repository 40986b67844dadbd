#include "runtime/io/reflections/sweep_output.hpp"

#include <algorithm>

#include "runtime/io/reflections/csv_row.hpp"

namespace ewald::io {
namespace {

using bragg::SweepPassage;

void flush_if_long(std::ostream& out, std::string& text) {
  if (text.size() < 1 << 20) return;
  out << text;
  text.clear();
}

}  // namespace

float fit_share_of(std::span<const bragg::SweepResult> sweeps, FitShares given, std::size_t sweep, std::size_t row) {
  const bragg::SweepResult& own = sweeps[sweep];
  return given.empty() ? own.fit_share(own.passages[row], own.combined[row]) : given[sweep][row];
}

void write_passages(std::ostream& out, std::span<const bragg::SweepResult> sweeps, FitShares shares) {
  const bool is_measured =
      std::ranges::any_of(sweeps, [](const bragg::SweepResult& own) { return !own.combined.empty(); });
  std::string text = "sweep,frame,panel,h,k,l,x,y,z,phi,zeta,d,rlp,frames,";
  text += is_measured ? "i_sum,sigma_sum,i_prf,sigma_prf,background,partiality,flux,fit_share\n" : "partiality\n";
  for (std::size_t s = 0; s < sweeps.size(); ++s) {
    const model::Sweep& sweep = sweeps[s].experiment.sweep;
    for (const std::uint32_t i : listed_passages(sweeps[s])) {
      const SweepPassage& p = sweeps[s].passages[i];
      const auto add = [&](auto... rest) {
        add_row(text, s + 1, frame_of(sweep, p), p.panel, p.h, p.k, p.l, p.x, p.y, p.z, sweep.angle_at(p.z), p.zeta,
                p.d, p.rlp, rest...);
      };
      if (is_measured) {
        const bragg::Combined& c = sweeps[s].combined[i];
        add(c.frames, c.i_sum, c.sigma_sum, c.i_prf, c.sigma_prf, c.background, c.partiality, c.flux,
            fit_share_of(sweeps, shares, s, i));
      } else {
        add(p.frames(), static_cast<float>(bragg::predicted_partiality(sweeps[s].experiment, p)));
      }
      flush_if_long(out, text);
    }
  }
  out << text;
}

void write_partials(std::ostream& out, std::span<const bragg::SweepResult> sweeps) {
  std::string text =
      "sweep,frame,panel,h,k,l,x,y,z,phi,zeta,d,rlp,i_sum,sigma_sum,i_prf,sigma_prf,var_bkg,background,partiality\n";
  for (std::size_t s = 0; s < sweeps.size(); ++s) {
    const bragg::SweepResult& result = sweeps[s];
    std::vector<std::pair<int, std::uint32_t>> order;
    for (std::uint32_t i = 0; i < result.passages.size(); ++i) {
      for (int frame = result.passages[i].first_frame; frame <= result.passages[i].last_frame; ++frame)
        order.emplace_back(frame, i);
    }
    std::ranges::sort(order);
    for (const auto& [frame, i] : order) {
      const SweepPassage& p = result.passages[i];
      const bragg::Partial& own = result.partials[p.first_partial + frame - p.first_frame];
      if (std::isnan(own.i_sum) && std::isnan(own.i_prf)) continue;
      add_row(text, s + 1, frame, p.panel, p.h, p.k, p.l, p.x, p.y, p.z, result.experiment.sweep.angle_at(p.z), p.zeta,
              p.d, p.rlp, own.i_sum, std::sqrt(std::fmax(own.i_sum, 0.0F) + own.var_bkg_sum), own.i_prf, own.sigma_prf,
              own.var_bkg_prf, own.background, own.partiality);
      flush_if_long(out, text);
    }
  }
  out << text;
}

}  // namespace ewald::io
