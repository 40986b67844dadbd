#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <functional>
#include <string>

#include "drivers/cli/run.hpp"

namespace ewald::cli {

namespace po = boost::program_options;

struct Program {
  std::string name;
  std::string usage;  // The text above the options in --help.
  /// The program's own options, each bound to a variable: add_options()("png", po::value(&png), "..."). Bind a file
  /// name to a std::string, since Boost cuts a std::filesystem::path at its first space.
  po::options_description options{"Options", 110};
  bool splits_over_ranks = false;  // Under an MPI launcher; see Run::ranks.
};

/// A driver's whole main: adds the shared options, parses the command line and calls `body`. If that returns, the
/// outputs are committed, the statistics are written, and its value is the exit status. If it throws, nothing is
/// written, one line is printed, and the status is 2 for an InputError and 1 for anything else.
int run_program(const Program& program, int argc, const char* const* argv, const std::function<int(Run&)>& body);

}  // namespace ewald::cli
