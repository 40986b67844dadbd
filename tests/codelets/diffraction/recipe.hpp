// Shots for tests, with their tables still in plain vectors.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/diffraction/diffraction.hpp"

namespace ewald::diffraction {

struct Recipe {
  Shot shot;  // Without its tables.
  ReflectionList rows;
  ReflectionValues values;
  std::vector<double> scale_factors;
  std::vector<Shoebox> boxes;
  std::vector<Observation> observations;
  double readout_sigma = 1.5;
  Request request;

  Shot load(Engine& engine) const;
  /// One box of one pixel for each computed pixel.
  std::vector<Shoebox> pixels() const;
  /// Gives every pixel an observation, and asks for the scale gradient and Hessian.
  void observe(unsigned seed);
};

/// One wavelength on a Gaussian crystal, with every reflection up to index 7 listed.
Recipe plain_recipe(int panel_width, int panel_height);

/// A small shot that mixes the model's features at random. `gaussian` keeps to those that the fast path takes.
Recipe random_recipe(unsigned seed, bool gaussian);

/// Every parameter that the shot allows.
std::vector<Parameter> allowed_parameters(const Recipe& recipe);

/// Outputs under the names of the result file's datasets.
using Datasets = std::map<std::string, std::vector<double>>;
Datasets datasets_of(const Result& result, const Request& request);

using Floors = std::map<std::string, double>;

/// Whether each dataset agrees to `tolerance` times its own largest magnitude, plus its floor if it has one.
::testing::AssertionResult agree(const Datasets& found, const Datasets& expected, double tolerance,
                                 const Floors& floors = {});

}  // namespace ewald::diffraction
