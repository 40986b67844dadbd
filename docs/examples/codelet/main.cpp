// Damps amplitudes from 10 Å to 1 Å, on whichever workers the machine has.
#include <cstdio>
#include <exception>

#include "damp.hpp"
#include "runtime/engine/item.hpp"

int main() try {
  ewald::Engine engine;
  const auto inv_d2 = engine.array<float>(100);
  const auto amplitude = engine.array<float>(inv_d2.size());
  for (std::size_t i = 0; i < inv_d2.size(); ++i) {
    inv_d2[i] = 0.01F * static_cast<float>(i + 1);
    amplitude[i] = 1000;
  }

  ewald::Item item(engine);
  item.place<example::Damp>(example::Damp::cost({}, inv_d2.size(), amplitude.size()));
  item.submit<example::Damp>({.b_factor = 20}, item.input(inv_d2, "inv_d2"), item.output(amplitude, "amplitude"));
  item.finish().get();
  std::printf("%.2f at 10 A, %.2f at 1 A\n", amplitude[0], amplitude[99]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "damp: %s\n", error.what());
  return 1;
}
