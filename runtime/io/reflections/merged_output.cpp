#include "runtime/io/reflections/merged_output.hpp"

#include <fmt/core.h>

#include <cmath>

namespace ewald::io {
namespace {

/// Prints as "nan", whatever its sign.
double tidy(double value) { return std::isfinite(value) ? value : NAN; }

/// Calls write_rows(set, end) with the text that ends each row of the set.
void write_csv(std::ostream& out, std::span<const MergedSet> sets, const char* header, const auto& write_rows) {
  out << header << (sets.size() > 1 ? ",wavelength\n" : "\n");
  for (const MergedSet& set : sets) write_rows(set, sets.size() > 1 ? fmt::format(",{:.6f}\n", set.wavelength) : "\n");
}

}  // namespace

void write_merged_csv(std::ostream& out, std::span<const MergedSet> sets) {
  write_csv(out, sets, "h,k,l,d,intensity,sigma,n", [&](const MergedSet& set, const std::string& end) {
    for (const bragg::MergedReflection& r : set.result.reflections) {
      const int sign = r.is_friedel_mate ? -1 : 1;
      out << fmt::format("{},{},{},{:.6f},{},{},{}{}", sign * r.hkl[0], sign * r.hkl[1], sign * r.hkl[2], r.d,
                         r.intensity, r.sigma, r.count, end);
    }
  });
}

void write_statistics_csv(std::ostream& out, std::span<const MergedSet> sets) {
  const char* header =
      "d_max,d_min,observations,unique,completeness,i_over_sigma,r_merge,r_meas,r_pim,cc_half_sigma_tau,cc_half,r_"
      "split";
  write_csv(out, sets, header, [&](const MergedSet& set, const std::string& end) {
    for (const bragg::ShellStatistics& s : set.shells) {
      out << fmt::format("{:.6f},{:.6f},{},{}", s.d_max, s.d_min, s.observations, s.unique);
      for (const double figure :
           {s.completeness, s.i_over_sigma, s.r_merge, s.r_meas, s.r_pim, s.cc_half_sigma_tau, s.cc_half, s.r_split}) {
        out << fmt::format(",{:.9f}", tidy(figure));
      }
      out << end;
    }
  });
}

void write_scales_csv(std::ostream& out, std::span<const MergedSet> sets) {
  write_csv(out, sets, "frame,flux,scale,b_factor", [&](const MergedSet& set, const std::string& end) {
    for (std::size_t i = 0, frame = 0; i < set.table.crystals.size(); ++i) {
      frame += i > 0 && !set.table.crystals[i].shares_frame ? 1 : 0;
      const bragg::CrystalScale& own = set.result.scales[i];
      out << fmt::format("{},{},{},{}{}", set.table.crystals[i].frame,
                         set.result.flux.empty() ? 1 : set.result.flux[frame],
                         own.standing == bragg::Standing::merged ? std::exp(own.log_scale) : NAN, own.b_factor, end);
    }
  });
}

std::string format_statistics_table(std::span<const bragg::ShellStatistics> shells) {
  std::string text =
      "  d_max  d_min  observations   unique  mult.  compl.%  I/sigma  Rmerge   Rmeas    Rpim   CC1/2  Rsplit\n";
  for (const bragg::ShellStatistics& s : shells) {
    if (&s == &shells.back()) text += "  whole set\n";
    text += fmt::format("{:7.2f}{:7.2f}{:14}{:9}{:>7.1f}{:>9.1f}{:>9.2f}", s.d_max, s.d_min, s.observations, s.unique,
                        tidy(1.0 * s.observations / s.unique), tidy(100 * s.completeness), tidy(s.i_over_sigma));
    for (const double figure : {s.r_merge, s.r_meas, s.r_pim, s.cc_half, s.r_split})
      text += fmt::format(" {:>7.3f}", tidy(figure));
    text += '\n';
  }
  return text;
}

}  // namespace ewald::io
