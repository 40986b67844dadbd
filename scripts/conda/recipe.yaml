# A conda package from the wheel that scripts/wheel builds, since conda-forge has neither Ewald's StarPU nor its gemmi.
#
#   EWALD_WHEEL=$PWD/build/wheel/ewald-….whl rattler-build build -r scripts/conda --output-dir build/conda
context:
  wheel: ${{ env.get("EWALD_WHEEL") }}
  # As in ewald-0.1.0-cp311-cp311-manylinux_2_36_x86_64.whl.
  file: ${{ wheel | split("/") | last }}
  python_minor: ${{ (file | split("-") | list)[2] | replace("cp3", "") }}
  glibc_minor: ${{ (file | split("_") | list)[2] }}

package:
  name: ewald
  version: ${{ (file | split("-") | list)[1] }}

build:
  script:
    - $PYTHON -m pip install --no-deps --no-index "${{ wheel }}"
    # The wheel looks for cuFFT beside its own libraries, and in the package from PyPI.
    - ln -s ../../../../../libcufft.so.12 $SP_DIR/ewald/lib/ewald/lib/libcufft.so.12
  dynamic_linking:
    binary_relocation: false

requirements:
  host:
    - python 3.${{ python_minor }}.*
    - pip
  run:
    - python
    - numpy >=1.23
    - libstdcxx >=13
    - libzlib
    - libcufft 12.*
    - __glibc >=2.${{ glibc_minor }}

tests:
  - script:
      - python -c "import ewald; print(ewald.workers())"
      - ewald-density --version

about:
  summary: X-ray diffraction, Bragg integration and Gaussian grids on one task-graph engine
