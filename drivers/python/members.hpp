// Lists of members and functions that have the same name in C++ and in Python.
#pragma once

#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>

/// One statement, with step(r, context, name) for each name.
#define EWALD_FOR_NAMES(step, context, ...)                                     \
  do {                                                                          \
    BOOST_PP_SEQ_FOR_EACH(step, context, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__)) \
  } while (false)

/// Calls visit("name", object.name) for each name. `visit` must be in scope.
#define EWALD_VISIT(object, ...) EWALD_FOR_NAMES(EWALD_VISIT_ONE, object, __VA_ARGS__)
#define EWALD_VISIT_ONE(r, object, name) visit(BOOST_PP_STRINGIZE(name), (object).name);
