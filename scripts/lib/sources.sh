# Builds the two libraries that Debian 12 lacks in a usable version: StarPU 1.4 with CUDA, and Highway 1.2.
# shellcheck shell=bash disable=SC2154

has_sum() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$2  -" ]; }

# Fetches a Debian source package's upstream tarball through a private apt list, leaving the system's alone.
fetch_debian_source() {
  local package=$1 suite=$2 sum=$3 target=$4 mirror file
  local work=$target.apt
  command -v apt-get >/dev/null || return 1
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | grep -m1 debian) || return 1
  rm -rf "$work"
  mkdir -p "$work/lists/partial"
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only "$package") >"$target.log" 2>&1 || true
  for file in "$work"/*.orig.tar.*; do
    if has_sum "$file" "$sum"; then mv "$file" "$target"; fi
  done
  rm -rf "$work"
  has_sum "$target" "$sum"
}

fetch_url() { curl -fsSL --connect-timeout 20 -o "$3" "$1" 2>>"$3.log" && has_sum "$3" "$2"; }

unpack() {
  rm -rf "$2"
  mkdir -p "$2"
  tar -xf "$1" -C "$2" --strip-components=1
}

patch_starpu() {
  # CUDA 13 has no cudaDeviceProp::computeMode.
  sed -i -E 's/props\[devid\]\.computeMode/({ int mode = 0; cudaDeviceGetAttribute(\&mode, cudaDevAttrComputeMode, devid); mode; })/' \
    "$1/src/drivers/cuda/driver_cuda.c"
  # Ewald uses no cuBLAS, and loading it costs every process 250 MB and 0.1 s.
  sed -i 's/-lcudart -lcublas/-lcudart/' "$1/configure"
  sed -i -E 's/^#(ifdef STARPU_USE_CUDA|if defined\(STARPU_USE_CUDA\))$/#if 0/' \
    "$1/src/drivers/cuda/starpu_cublas.c" "$1/src/drivers/cuda/starpu_cublas_v2.c"
  # A copy that has moved, as scripts/pack makes one, warns at every start that its sample models are gone.
  sed -i -E 's/_STARPU_MSG(\("Warning: directory <%s> as set %s does not exist)/_STARPU_DISP\1/' \
    "$1/src/core/perfmodel/perfmodel.c"
}

fetch_starpu() {
  local tarball=$1
  fetch_debian_source starpu forky 6b3bb9ec0d79f937882148b2da09ae6cb0ad4d1e83a104be45723dd70eba99c3 "$tarball" ||
    fetch_debian_source starpu trixie 3e310ee8742307fec981ca0d83f14a974507f47f5ba589041c9aaf6d0b93b250 "$tarball" ||
    fetch_url https://files.inria.fr/starpu/starpu-1.4.10/starpu-1.4.10.tar.gz \
      8f35f59c337ba109e5ef5fb4f6331b4845d524921e184fcc89f2ecac60faaf03 "$tarball" ||
    die "StarPU 1.4 is missing and its source could not be fetched (see $tarball.log); install it and use cmake"
}

# Runs a recipe for a prefix unless that is whole. Raise the prefix's last number when its recipe changes.
build_once() (
  recipe=$1 prefix=$2
  shift
  [ ! -e "$prefix/.complete" ] || return 0
  unset CFLAGS CXXFLAGS # Every build shares the cache, so one build's flags, such as a sanitizer's, stay out of it.
  "$recipe" "$@" 9>&-
  touch "$prefix/.complete"
)

build_starpu() {
  local prefix=$1 cuda=$2
  local tarball=$cache/starpu.tar source=$prefix.source log=$prefix.log options=(--disable-cuda)
  say "Building StarPU into $prefix (once, a few minutes)"
  fetch_starpu "$tarball"
  unpack "$tarball" "$source"
  patch_starpu "$source"
  [ -z "$cuda" ] || options=(--enable-cuda "--with-cuda-dir=$cuda" --enable-maxcudadev=16 "NVCC=$cuda/bin/nvcc")
  if pkg-config --exists fxt; then options+=(--with-fxt); fi
  if command -v mpicc >/dev/null; then options+=(--enable-mpi); else options+=(--disable-mpi); fi
  : >"$log"
  (
    cd "$source" || exit
    # Registering a buffer takes time in proportion to maxnodes, which would otherwise be 32.
    logged "$log" ./configure "--prefix=$prefix" "${options[@]}" \
      ac_cv_header_cublasLt_h=no ac_cv_lib_cusparse_cusparseCreate=no ac_cv_lib_cusolver_cusolverDnCreate=no \
      --enable-maxcpus=256 --enable-maxnumanodes=8 --enable-maxnodes=24 --enable-maxbuffers=16 \
      --enable-blas-lib=none --disable-mlr \
      --disable-opencl --disable-hip --disable-fortran --disable-build-doc --disable-build-examples \
      --disable-build-tests --disable-starpufft --disable-socl --disable-starpupy --disable-starpurm --disable-static
    logged "$log" make "-j$jobs"
    logged "$log" make install
  )
  rm -rf "$source"
}

build_highway() {
  local prefix=$1
  local tarball=$cache/highway.tar source=$prefix.source log=$prefix.log
  local sum=7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
  say "Building Highway into $prefix"
  fetch_debian_source highway trixie $sum "$tarball" ||
    fetch_url https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz $sum "$tarball" ||
    die "Highway 1.2 is missing and its source could not be fetched (see $tarball.log); install it and use cmake"
  unpack "$tarball" "$source"
  : >"$log"
  logged "$log" cmake -S "$source" -B "$source/out" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    "-DCMAKE_INSTALL_PREFIX=$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DHWY_ENABLE_TESTS=OFF -DHWY_ENABLE_EXAMPLES=OFF -DHWY_ENABLE_CONTRIB=OFF -DBUILD_TESTING=OFF
  logged "$log" cmake --build "$source/out" --target install -j "$jobs"
  # The vector exp and log are headers alone; the rest of contrib takes minutes to compile.
  mkdir -p "$prefix/include/hwy/contrib"
  cp -r "$source/hwy/contrib/math" "$prefix/include/hwy/contrib/"
  rm -rf "$source"
}
