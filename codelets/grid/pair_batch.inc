// The matrix stages on a core: each SIMD lane takes one pair of a group. Include after product_math.inc.

using Tag = op::CappedTag<double, max_lanes>;
using V = op::Vec<Tag>;
constexpr int lanes = op::MaxLanes(Tag{});

HWY_INLINE double* lanes_of(V* vectors) { return reinterpret_cast<double*>(vectors); }

/// Up to one vector of pairs, with their working memory.
class PairBatch {
 public:
  PairBatch(const PairTables& list, const Group& group, int first, const Formula& formula, int added_degree,
            double* scratch)
      : shells(group.shells),
        count(std::min(lanes, group.first_pair + group.pairs - first)),
        pairs(list.pairs + first),
        list_(list) {
    void* memory = scratch;
    std::size_t room = 2 * sizeof(V);
    tables = {static_cast<V*>(std::align(sizeof(V), sizeof(V), memory, room)), shells.a_max + 1, shells.b_max + 1,
              shells.degree() + formula.degree() + 1};
    polynomial = tables.end();
    moments = polynomial + monomial_count(shells.degree() + added_degree);
    density = moments + monomial_count(shells.degree() + added_degree);
    integrals = density + shells.cartesian_count();

    HWY_ALIGN double values[5][lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      const Pair& pair = pairs[std::min(lane, count - 1)];
      for (int i = 0; i < 3; ++i) values[i][lane] = pair.rab[i];
      values[3][lane] = list.primitives[pair.a].exponent;
      values[4][lane] = list.primitives[pair.b].exponent;
    }
    const V rab[3] = {op::Load(d, values[0]), op::Load(d, values[1]), op::Load(d, values[2])};
    product = make_product(d, op::Load(d, values[3]), op::Load(d, values[4]), rab);
  }

  std::span<const Weight> weights_of(int primitive, int monomials) const {
    const std::int32_t* const starts = list_.starts + list_.primitives[primitive].by_monomial;
    return {list_.weights + starts[0], list_.weights + starts[monomials]};
  }

  /// The Cartesian density of each pair, from the non-zero weights alone.
  void load_density(const double* pab) const {
    std::fill_n(density, shells.cartesian_count(), op::Zero(d));
    const std::ptrdiff_t row_size = shells.b_count() * lanes;
    for (int lane = 0; lane < count; ++lane) {
      const Block block = list_.blocks[pairs[lane].block];
      const std::span<const Weight> of_b = weights_of(pairs[lane].b, shells.b_count());
      for (const Weight& a : weights_of(pairs[lane].a, shells.a_count())) {
        const double* const source = pab + block.offset + std::int64_t{a.function} * block.stride_a;
        double* const row = lanes_of(density) + a.monomial * row_size + lane;
        const double factor = block.multiplicity * a.value;
        for (const Weight& b : of_b) {
          row[b.monomial * lanes] += factor * b.value * source[std::int64_t{b.function} * block.stride_b];
        }
      }
    }
  }

  void fill_tables(const Term& term) const {
    for (int axis = 0; axis < 3; ++axis) {
      const bool plain = term.axis[axis].degree() == 0;
      for (int a = 0; a <= shells.a_max; ++a) {
        V* const first = tables.at(axis, a, 0);
        for (int b = 0; b <= shells.b_max; ++b) {
          V* const out = first + b * tables.width;
          if (!plain) {
            axis_polynomial(d, product.alpha, product.beta, product.pa[axis], product.pb[axis], term.axis[axis], a, b,
                            out);
          } else if (b > 0) {
            multiply_linear(out - tables.width, a + b - 1, product.pb[axis], out);
          } else if (a > 0) {
            multiply_linear(tables.at(axis, a - 1, 0), a - 1, product.pa[axis], out);
          } else {
            out[0] = op::Set(d, 1.0);
          }
        }
      }
    }
  }

  /// Adds one term of the density to the polynomial, after fill_tables.
  void expand(const Term& term) const {
    const V factor = op::Mul(product.prefactor, op::Set(d, term.factor));
    const int b_count = shells.b_count();
    for (int i = monomial_count(shells.a_min - 1); i < shells.a_count(); ++i) {
      const Monomial m = monomial_at(i);
      for (int j = monomial_count(shells.b_min - 1); j < b_count; ++j) {
        expand_element(term, m, monomial_at(j), op::Mul(density[i * b_count + j], factor));
      }
    }
  }

  static constexpr Tag d{};
  const Shells shells;
  const int count;
  const Pair* const pairs;
  Product<V> product;
  AxisTables<V> tables;
  V* polynomial;
  V* moments;
  V* density;
  V* integrals;

 private:
  HWY_INLINE void expand_element(const Term& term, Monomial m, Monomial n, V weight) const {
    const V* const along_x = tables.at(0, m.power[0], n.power[0]);
    const V* const along_y = tables.at(1, m.power[1], n.power[1]);
    const V* const along_z = tables.at(2, m.power[2], n.power[2]);
    const int x_degree = m.power[0] + n.power[0] + term.axis[0].degree();
    const int y_degree = m.power[1] + n.power[1] + term.axis[1].degree();
    const int z_degree = m.power[2] + n.power[2] + term.axis[2].degree();
    V* const out = polynomial;
    for (int z = 0; z <= z_degree; ++z) {
      for (int y = 0; y <= y_degree; ++y) {
        const V row = op::Mul(op::Mul(along_y[y], along_z[z]), weight);
        int index = monomial_index(0, y, z);
        for (int x = 0; x <= x_degree; index += triangle_count(x + y + z), ++x) {
          out[index] = op::MulAdd(along_x[x], row, out[index]);
        }
      }
    }
  }

  const PairTables& list_;
};
