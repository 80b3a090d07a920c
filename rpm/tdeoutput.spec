# Names and paths are those of the PostgreSQL project's packages, and so is the way to choose the
# server: rpmbuild --define 'pgmajorversion 17'.
%{!?pgmajorversion:%global pgmajorversion 18}
%{!?pginstdir:%global pginstdir /usr/pgsql-%{pgmajorversion}}
%{!?pg_config:%global pg_config %{pginstdir}/bin/pg_config}

# No test runs on a library that is optimized across files.
%global _lto_cflags %{nil}

Name:           tdeoutput_%{pgmajorversion}
Version:        1.1.0
Release:        1%{?dist}
Summary:        Encrypted tables, and their logical replication, for PostgreSQL %{pgmajorversion}
License:        PostgreSQL
Source0:        tdeoutput-%{version}.tar.gz

BuildRequires:  gcc-c++ >= 11
BuildRequires:  json-devel >= 3.10
BuildRequires:  krb5-devel
BuildRequires:  libcurl-devel >= 7.76
BuildRequires:  make
BuildRequires:  openssl-devel >= 1:3.0
BuildRequires:  postgresql%{pgmajorversion}-devel
Requires:       postgresql%{pgmajorversion}-server
# tde_heap.verify() calls amcheck.
Recommends:     postgresql%{pgmajorversion}-contrib

%description
The table access method tde_heap encrypts rows, B-tree indexes and planner
statistics, with keys in a file, Vault, a KMIP server, or any KMS or HSM.
Subscribers and change data capture tools get from its tables, and from the
tde_heap_basic tables of pg_tde, what they would from ordinary ones.

%prep
%autosetup -n tdeoutput-%{version}

# We link none of the server's libraries, and Fedora refuses the search path that PGXS would add.
%build
%set_build_flags
%make_build PG_CONFIG=%{pg_config} rpath=

%install
%set_build_flags
%make_install PG_CONFIG=%{pg_config} rpath= pkglibdir=%{pginstdir}/lib datadir=%{pginstdir}/share

%files
%license LICENSE
%doc CHANGELOG.md README.md SECURITY.md docs
%{pginstdir}/lib/tdeoutput.so
%{pginstdir}/share/extension/tde_heap*
%{pginstdir}/share/extension/tdeoutput*

%changelog
* Thu Dec 31 2026 The tdeoutput contributors - 1.1.0-1
- CHANGELOG.md has the changes and the steps to upgrade.
