#include "runtime/density/backward.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/density/backward.hpp"
#include "codelets/density/direct.hpp"
#include "runtime/density/tables.hpp"

namespace ewald::density {
namespace {

Array<Site> sites_of(Engine& engine, const Contents& contents) {
  Array<Site> sites = engine.array<Site>(contents.atoms.size());
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const Atom& atom = contents.atoms[i];
    const Mat3 b = atom.u ? b_per_u * *atom.u : atom.b_factor * Mat3{};
    sites[i] = {contents.fractions[i], b, atom.u ? eigenvalues(b)[0] : atom.b_factor, atom.occupancy,
                atom.atomic_number};
  }
  return sites;
}

Buffer<const Form> forms_of(Item& item, const std::map<int, FormFactor>& real,
                            const std::map<int, FormFactor>& imaginary = {}) {
  std::vector<Form> forms(heaviest_element + 1);
  for (const auto& [element, terms] : real) {
    Form& form = forms[element];
    for (const FormTerm& term : terms) {
      form.amplitude[form.terms] = term.amplitude;
      form.b[form.terms++] = term.b;
    }
  }
  for (const auto& [element, terms] : imaginary) forms[element].imaginary = terms[0].amplitude;
  return item.copy_in<Form>(forms, "form factors");
}

DirectParams direct_params(const Scatterers& scatterers, std::size_t sites, std::size_t reflections) {
  return {transposed(inverse(scatterers.contents.cell_axes)), scatterers.centrings,
          static_cast<double>(sites * reflections * scatterers.operations.size())};
}

/// Consecutive sites in a graph.
struct Share {
  Buffer<const Site> sites;
  Buffer<SiteGradient> gradients;
};

template <class K>
std::vector<Share> share_out(Item& item, Cost whole, const Array<Site>& sites, const Array<SiteGradient>& gradients) {
  std::vector<Share> shares;
  item.place<K>(whole, sites.size());
  for (const Range& range : item.split(whole, sites.size())) {
    shares.push_back({item.input(sites.slice(range.first, range.count), "atoms"),
                      item.output(gradients.slice(range.first, range.count), "gradient")});
  }
  return shares;
}

/// One grid of the forward pass, with about how many points its Gaussians have.
struct MapLevel {
  const std::map<int, FormFactor>* form_factors;
  bool is_imaginary;
  LevelChoice choice;
  int level;
  double points = 0;
};

/// Atoms without occupancy count too, since the loss has a derivative by that.
void add_levels(std::vector<MapLevel>& levels, const Array<Site>& sites, const std::map<int, FormFactor>& form_factors,
                bool is_imaginary, double d_min) {
  std::vector<double> narrowest;
  for (const Site& site : sites) {
    for (const FormTerm& term : form_factors.at(static_cast<int>(site.element))) {
      if (term.amplitude != 0) narrowest.push_back(site.narrowest + term.b);
    }
  }
  if (narrowest.empty()) return;
  const LevelChoice choice(std::ranges::min(narrowest), d_min);
  std::array<double, LevelChoice::max_levels> points{};
  for (const double b : narrowest) {
    const int level = choice.level_of(b);
    const double radius = std::sqrt(MapGradient::cutoff * (b + choice.blur)) / (2 * pi * choice.spacing_of(level));
    points[level] += 4 * pi / 3 * radius * radius * radius;
  }
  for (int level = 0; level < LevelChoice::max_levels; ++level) {
    if (points[level] > 0) levels.push_back({&form_factors, is_imaginary, choice, level, points[level]});
  }
}

}  // namespace

void submit_direct_factors(Item& item, const Scatterers& scatterers, std::span<const Reflections> reflections) {
  const Buffer<const Site> sites = item.input(sites_of(item.engine(), scatterers.contents), "atoms");
  const Buffer<const Form> forms = forms_of(item, scatterers.form_factors.real, scatterers.form_factors.imaginary);
  for (const Reflections& some : reflections) {
    item.submit<DirectFactors>(direct_params(scatterers, sites.size(), some.hkl.size()), sites, forms, some.hkl,
                               scatterers.operations, some.plus, some.minus);
  }
}

void submit_direct_gradient(Item& item, const Scatterers& scatterers, const WeightedReflections& reflections,
                            const Array<SiteGradient>& gradients) {
  const Array<Site> sites = sites_of(item.engine(), scatterers.contents);
  const Buffer<const Form> forms = forms_of(item, scatterers.form_factors.real, scatterers.form_factors.imaginary);
  const auto params_for = [&](std::size_t count) { return direct_params(scatterers, count, reflections.hkl.size()); };
  for (const Share& share : share_out<DirectGradient>(item, params_for(sites.size()).cost(), sites, gradients)) {
    item.submit<DirectGradient>(params_for(share.sites.size()), share.sites, forms, reflections.hkl,
                                scatterers.operations, reflections.weights, share.gradients);
  }
}

void submit_map_gradient(Item& item, const Scatterers& scatterers, const WeightedReflections& reflections,
                         const Array<SiteGradient>& gradients, double d_min) {
  const Mat3& axes = scatterers.contents.cell_axes;
  const Array<Site> sites = sites_of(item.engine(), scatterers.contents);
  std::vector<MapLevel> levels;
  add_levels(levels, sites, scatterers.form_factors.real, false, d_min);
  add_levels(levels, sites, scatterers.form_factors.imaginary, true, d_min);
  double points = 0;
  for (const MapLevel& one : levels) points += one.points;
  const std::vector<Share> shares =
      share_out<MapGradient>(item, MapGradient::cost({.points = points}), sites, gradients);

  for (const MapLevel& one : levels) {
    const LevelChoice& choice = one.choice;
    const Sampling sampling(axes, choice.spacing_of(one.level), d_min);
    const Box box = series_box(sampling.box);
    const std::array coefficients{item.engine().temporary<double>(box.plane_size() * box.stored[2], "coefficients")};
    item.submit<Spread>({box, transposed(inverse(axes)), sampling.reach,
                         scatterers.centrings * determinant(sampling.steps), choice.blur, one.is_imaginary},
                        reflections.hkl, scatterers.operations, reflections.weights, coefficients[0]);
    const Transform map = submit_fft(item, box, coefficients);
    const Buffer<const Form> forms = forms_of(item, *one.form_factors);
    for (const Share& share : shares) {
      item.submit<MapGradient>({box, map.piece_rows, sampling.steps, choice.blur, choice.min_b(one.level),
                                choice.min_b(one.level + 1), one.points * share.sites.size() / sites.size()},
                               share.sites, forms, map.pieces, share.gradients);
    }
  }
}

}  // namespace ewald::density
