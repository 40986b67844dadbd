#include "drivers/simulate/explanation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>

namespace ewald::simulate {

PixelName parse_pixel_name(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  PixelName pixel{};
  std::string rest;
  if (!(words >> pixel.panel >> pixel.fast >> pixel.slow) || words >> rest) {
    throw InputError(fmt::format("--explain: '{}' is not PANEL,FAST,SLOW, as in 0,512,300", text));
  }
  return pixel;
}

void print_explanation(std::ostream& out, const Case& given, const PixelName& pixel) {
  double sum = 0;
  std::size_t steps = 0;
  const auto print_head = [&] {
    out << fmt::format("# Panel {}, fast {}, slow {}; explanation version 1\n", pixel.panel, pixel.fast, pixel.slow)
        << "# T = K w P Omega C z (W Lambda + D), in photons. Steps that are dark or past d_min_A are not listed.\n"
        << "j_fast j_slow layer source angle block wavelength_A H_a H_b H_c K w P Omega C z W Lambda D T\n";
  };
  given.naming_files([&] {
    diffraction::explain(given.shot, pixel.panel, pixel.fast, pixel.slow, [&](const diffraction::ExplainedStep& s) {
      if (steps++ == 0) print_head();
      sum += s.term;
      out << fmt::format("{} {} {} {} {} {} {:.8f} {:.6f} {:.6f} {:.6f} {:.9e}\n", s.subpixel_fast, s.subpixel_slow,
                         s.layer, s.source, s.angle, s.block, s.wavelength, s.index.x, s.index.y, s.index.z,
                         fmt::join(std::array{s.normalisation, s.weight, s.polarization, s.solid_angle, s.absorbed,
                                              s.scale_factor, s.squared_amplitude, s.lattice, s.diffuse, s.term},
                                   " "));
    });
  });
  if (steps == 0) print_head();
  out << fmt::format("# image = {:.12e} photons, from {} steps\n", sum, steps);
}

}  // namespace ewald::simulate
