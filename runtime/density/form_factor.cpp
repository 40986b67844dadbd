// At equally spaced values of 1/d², a form factor's values are the moments of a few weights at z = exp(-b · spacing).
// Gaussian quadrature with n nodes keeps 2n of those moments, so it gives n terms that meet the curve in 2n places.
#include "runtime/density/form_factor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ewald::density {
namespace {

constexpr double tolerance = 1.5e-5;
/// The first and last of those places lie this many spacings inside the range, which evens out the error.
constexpr double inset = 0.2;

struct Node {
  double weight, z;
};

/// The monic polynomial of degree n that is orthogonal to all lower ones, by its recurrence.
class OrthogonalPolynomial {
 public:
  OrthogonalPolynomial(const std::vector<Node>& nodes, std::size_t degree) {
    for (double earlier_norm = 1; steps_.size() < degree;) {
      double norm = 0, moment = 0;
      for (const Node& node : nodes) {
        const double square = node.weight * std::pow((*this)(node.z), 2);
        norm += square;
        moment += square * node.z;
      }
      steps_.push_back({moment / norm, norm / earlier_norm});
      earlier_norm = norm;
    }
  }

  double operator()(double z) const {
    double value = 1, before = 0;
    for (const Step& step : steps_) before = std::exchange(value, (z - step.centre) * value - step.ratio * before);
    return value;
  }

  std::vector<double> roots_within(double lo, double hi) const {
    constexpr int parts = 200;
    std::vector<double> roots;
    for (int i = 0; i < parts; ++i) {
      double left = std::lerp(lo, hi, 1.0 * i / parts), right = std::lerp(lo, hi, (i + 1.0) / parts);
      const bool starts_negative = (*this)(left) < 0;
      if (starts_negative == ((*this)(right) < 0)) continue;
      for (int halving = 0; halving < 50; ++halving) {
        const double middle = (left + right) / 2;
        (((*this)(middle) < 0) == starts_negative ? left : right) = middle;
      }
      roots.push_back(left);
    }
    return roots;
  }

 private:
  struct Step {
    double centre, ratio;
  };
  std::vector<Step> steps_;
};

double value_of(const FormFactor& terms, double x) {
  double sum = 0;
  for (const FormTerm& term : terms) sum += term.amplitude * std::exp(-term.b * x);
  return sum;
}

/// Up to x = 1/4d². With negative amplitudes, the result may have fewer terms and be useless.
FormFactor fitted(const FormFactor& terms, double range, std::size_t count) {
  const double spacing = range / (2.0 * static_cast<double>(count) - 1 + 2 * inset);
  std::vector<Node> nodes;
  for (const FormTerm& term : terms) {
    nodes.push_back({term.amplitude * std::exp(-term.b * inset * spacing), std::exp(-term.b * spacing)});
  }
  const auto [lowest, highest] = std::ranges::minmax(nodes, {}, &Node::z);
  const std::vector<double> roots =
      OrthogonalPolynomial(nodes, count).roots_within(lowest.z, highest.z + 0.1 * (highest.z - lowest.z));
  FormFactor result;
  for (const double root : roots) {
    double weight = 0;
    for (Node node : nodes) {
      for (const double other : roots) node.weight *= other == root ? 1 : (node.z - other) / (root - other);
      weight += node.weight;
    }
    result.push_back({weight / std::pow(root, inset), -std::log(root) / spacing});
  }
  return result;
}

}  // namespace

FormFactor shortened(const FormFactor& terms, double d_min) {
  constexpr int samples = 64;
  const double range = 0.25 / (d_min * d_min);
  for (std::size_t count = 1; count < terms.size(); ++count) {
    FormFactor fit = fitted(terms, range, count);
    bool holds = true;
    for (int i = 0; i <= samples && holds; ++i) {
      const double exact = value_of(terms, range * i / samples);
      holds = std::abs(value_of(fit, range * i / samples) - exact) <= tolerance * std::abs(exact);
    }
    if (holds) return fit;
  }
  return terms;
}

}  // namespace ewald::density
