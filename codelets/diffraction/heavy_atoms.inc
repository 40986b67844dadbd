// W with heavy atoms, which depends on the reflection, the source and q², but not on the crystal's orientation.

template <class S>
struct Phasor {
  S real, imaginary;
};

/// Σ occupancy × exp(−B q²/4 + 2πi h·x)
template <class S>
EWALD_INLINE Phasor<S> sum_of_atoms(const Scene& scene, const Vector<Real>& index, const S& q_squared) {
  Phasor<S> sum{lift<S>(0.0), lift<S>(0.0)};
  S damping = lift<S>(1.0);
  for (int j = 0; j < scene.atoms; ++j) {
    const HeavyAtomSite& atom = scene.atom[j];
    if (j == 0 || atom.quarter_b != scene.atom[j - 1].quarter_b) damping = exp(-atom.quarter_b * q_squared);
    Real sine;
    Real cosine;
    sin_cos_pi(2.0 * dot(index, atom.position), sine, cosine);
    sum = {sum.real + damping * (atom.occupancy * cosine), sum.imaginary + damping * (atom.occupancy * sine)};
  }
  return sum;
}

/// The complex F of each lane's row.
EWALD_INLINE Phasor<Real> listed_factor(const Scene& scene, const Nearest& now) {
  const auto part = [&](int which) {
    return from_lanes(
        [&](int i) { return scene.complex_part[2 * static_cast<std::size_t>(lane(now.row, i)) + which]; });
  };
  return {part(0), part(1)};
}

/// |F + (f′ + i f″) atoms|², in which f′ and f″ move along the source's direction 1 or 2, or with 0 do not move.
template <class S>
EWALD_INLINE S square_with_atoms(const Phasor<Real>& listed, const Phasor<S>& atoms, const BandSource& source,
                                 int direction) {
  const S fp = moving<S>(source.anomalous[0][0], direction > 0 ? source.anomalous[direction][0] : 0.0);
  const S fdp = moving<S>(source.anomalous[0][1], direction > 0 ? source.anomalous[direction][1] : 0.0);
  const S a = listed.real + (fp * atoms.real - fdp * atoms.imaginary);
  const S b = listed.imaginary + (fp * atoms.imaginary + fdp * atoms.real);
  return a * a + b * b;
}

/// For which reflections W was last worked out. It holds for all the orientations of one ray and source.
struct KnownIndex {
  /// Whether W must be worked out again, after which it counts as known.
  EWALD_INLINE bool changes_to(const Vector<Real>& next) {
    const bool changes = !is_set || any(differs(next, index));
    index = next;
    is_set = true;
    return changes;
  }

  Vector<Real> index{0.0, 0.0, 0.0};
  bool is_set = false;
};

/// One ray and source's W, with what the derivatives of the band path need of it.
struct AtomTerms {
  EWALD_INLINE void update(const Scene& scene, const Nearest& now) {
    if (!known.changes_to(now.index)) return;
    const Phasor<Real> listed = listed_factor(scene, now);
    const Phasor<Jet<Real>> damped = sum_of_atoms(scene, now.index, moving<Jet<Real>>(q_squared, 1.0));
    const Phasor<Jet<Real>> fixed{moving<Jet<Real>>(damped.real.value, 0.0),
                                  moving<Jet<Real>>(damped.imaginary.value, 0.0)};
    const Jet<Real> by_q_squared = square_with_atoms(listed, damped, *source, 0);
    square = by_q_squared.value;
    slopes = {by_q_squared.first, square_with_atoms(listed, fixed, *source, 1).first,
              square_with_atoms(listed, fixed, *source, 2).first};
  }

  const BandSource* source;
  Real q_squared;
  KnownIndex known{};
  Real square = 0.0;
  Vector<Real> slopes{0.0, 0.0, 0.0};  // Of W: by q², and along the two directions of f′ and f″.
  Vector<Real> sums{0.0, 0.0, 0.0};    // The same of the ray's steps.
};
