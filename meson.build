project('tdeoutput', 'cpp',
  license: 'PostgreSQL',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=debugoptimized'],
)

pg_config = find_program(get_option('pg_config'))
server = {}
foreach folder : ['includedir', 'includedir-server', 'pkglibdir', 'sharedir']
  server += {folder: run_command(pg_config, '--' + folder, check: true).stdout().strip()}
endforeach

# The Makefile's patterns, so that both builds have the same sources. After adding a file, run
# `meson setup --reconfigure`.
sources = {}
foreach part, patterns : {
  'core': 'src/core/*/*.cpp src/*/core/*.cpp',
  'glue': 'src/*.cpp src/!(core)/*.cpp src/!(core)/!(core)/*.cpp',
  'extension': 'extension/*.{control,sql}',
  'stand_in': 'test/pg_tde/*.cpp',
  'unit': 'test/unit/*.cpp',
}
  listing = run_command('bash', '-O', 'extglob', '-O', 'nullglob', '-c',
    'cd "$MESON_SOURCE_ROOT" && echo ' + patterns, check: true)
  sources += {part: files(listing.stdout().split())}
endforeach

common = declare_dependency(
  include_directories: 'include',
  dependencies: [
    dependency('libcrypto', version: '>= 3.0'),
    dependency('libcurl', version: '>= 7.76'),
    dependency('nlohmann_json', version: '>= 3.10'),
  ],
)

# scripts/lib/library.mk gives the reasons for these flags.
glue = declare_dependency(
  compile_args: [
    '-fno-strict-aliasing',
    '-fwrapv',
    '-DPGDLLEXPORT=__attribute__((visibility("default")))',
    '-isystem' + server['includedir-server'],
    '-idirafter' + server['includedir'],
    '-idirafter' + meson.current_source_dir() / 'include/compat',
  ],
  dependencies: common,
)

core = static_library('core', sources['core'],
  dependencies: common,
  gnu_symbol_visibility: 'inlineshidden',
)

exports = 'scripts/lib/exports.map'
module = {
  'dependencies': glue,
  'gnu_symbol_visibility': 'inlineshidden',
  'link_args': '-Wl,--version-script=' + meson.current_source_dir() / exports,
  'link_depends': exports,
  'name_prefix': '',
}

tdeoutput = shared_module('tdeoutput', sources['glue'],
  kwargs: module,
  link_with: core,
  install: true,
  install_dir: server['pkglibdir'],
)
install_data(sources['extension'], install_dir: server['sharedir'] / 'extension')

if get_option('tests')
  stand_in = shared_module('pg_tde', sources['stand_in'], kwargs: module)
  unit_tests = executable('unit-tests', sources['unit'],
    dependencies: [common, dependency('catch2')],
    link_with: core,
    override_options: ['optimization=0'],
  )

  test('unit', unit_tests, timeout: 0, workdir: meson.current_source_dir())
  foreach name, folders : {'regress': 'sql specs', 'tap': 't'}
    test(name, find_program('scripts/test'),
      depends: [tdeoutput, stand_in],
      env: {
        'MESON_BUILD': meson.current_build_dir(),
        'PG_CONFIG': pg_config.full_path(),
        'PG_VERSION': '',
        'TESTS': folders,
      },
      is_parallel: false,
      timeout: 0,
    )
  endforeach
endif
