# docs/pgbackrest.md, with the real pgBackRest. The primary is backed up across a rotation, a re-keying
# and an erasure, and each restored server is compared with what a stock twin had at that time.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Carp qw(croak);
use Docs;
use File::Find qw(find);
use File::Path qw(remove_tree);
use File::Spec;
use Files qw(private_folder write_file files_containing);
use Formats qw(format_node create_database);
use Halfway qw(start_slow_rekeying reseal_more await_erasure finish_key_work);
use JSON::PP qw(decode_json);
use Keyrings qw(own_keyring keyring_setting copy_keyring);
use Keys qw(active_key wrappings_of copies_on_disk keys_on_pages set_rate);
use List::Util qw(uniq);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;

my ($version) = run_command([qw(pg_config --version)]);
plan skip_all => "Debian's pgBackRest knows no server after 15" if $version !~ /^PostgreSQL 15\./;

my ($SECRET, $PUBLIC) = ('acute lycanthropy', 'common cold');
my $TRASH = 'base/pgsql_tmp_tde_heap_trash';

my $folder = private_folder();
my $repository = "$folder/repository";
my ($primary, $copy) = map { PostgreSQL::Test::Cluster->new($_) } qw(primary copy);
my $data = File::Spec->rel2abs($primary->data_dir);
my $twin = format_node('twin', 'heap');
my $guide = Docs->new(
    'pgbackrest',
    '/var/lib/pgbackrest' => $repository,
    '/var/lib/postgresql/15/main' => $data,
    'compress-type=lz4' => 'compress-type=none',    # so that the repository can be searched
    '-d clinic' => '-d db',
    '/srv/copy' => '"$COPY"',
    "'2027-03-01 12:00:00+00'" => '"$TARGET"');
my (%points, $old_key, $new_key, @wrappings);
my $round = 0;

# The servers pass this on to their archive and restore commands.
delete @ENV{ grep { /^PGBACKREST_/ } keys %ENV };
local $ENV{PGBACKREST_CONFIG} = "$folder/pgbackrest.conf";

sub sql { my ($sql) = @_; return $primary->safe_psql('db', $sql) }
sub on_both { my ($sql) = @_; $_->safe_psql('db', $sql) for $primary, $twin; return }
sub path_of { my ($relation) = @_; return sql("SELECT pg_relation_filepath('$relation')") }
sub keys_to_keep { return join ' ', sort split /\n/, $guide->shell($primary, 'Which keys to keep') }

# The table, its TOAST table and its indexes.
sub paths_of {
    my ($table) = @_;
    return split /\n/, sql(<<"SQL");
SELECT pg_relation_filepath(file) FROM pg_class,
    unnest(ARRAY[oid, reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = oid)) file
    WHERE oid = '$table'::regclass
SQL
}

# Why the guide's check of a restored server fails, or '' if it passes.
sub check_failure {
    my ($node) = @_;
    return eval { $guide->shell($node, 'Checking a restored server'); 1 } ? '' : $@;
}

sub repository_files {
    my @files;
    find({ wanted => sub { push @files, $_ if -f }, no_chdir => 1 }, $repository);
    return @files;
}

# The repository's files that have any of these strings: "WAL", or a path in the data directory.
sub places_of {
    my @strings = @_;
    my @found = grep {
        my $bytes = slurp_file($_);
        grep { index($bytes, $_) >= 0 } @strings
    } repository_files();
    return [ uniq sort map { m{/archive/prod/} ? 'WAL' : s{.*/pg_data/}{}r } @found ];
}

sub is_among {
    my ($wanted, $places, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my %is_there = map { $_ => 1 } @{$places};

    return is_deeply([ grep { $is_there{$_} } @{$wanted} ], $wanted, $name);
}

# pgBackRest knows the times of backups in whole seconds.
sub await_next_second {
    sql('SELECT pg_sleep(1 - extract(epoch FROM clock_timestamp()) % 1)');
    return;
}

# The latest backup's label, and its manifest's entry for each file.
sub latest_backup {
    my $label = readlink "$repository/backup/prod/latest" or croak "there is no backup: $!";
    my ($section) = slurp_file("$repository/backup/prod/$label/backup.manifest") =~ /^\[target:file\]\n(.*?)^$/ms;
    my %entries = $section =~ m{^pg_data/(.+?)=(.+)$}gm;

    return { label => $label, files => { map { $_ => decode_json($entries{$_}) } keys %entries } };
}

# Files that the backup has copied itself, and in which it found every page's checksum right.
sub sound_files {
    my ($backup) = @_;
    my $files = $backup->{files};
    return [ grep { $files->{$_}{'checksum-page'} && !$files->{$_}{reference} } keys %{$files} ];
}

sub repository_info { return (run_command([qw(pgbackrest --stanza=prod info)]))[0] }

sub back_up {
    my ($type) = @_;

    print $guide->shell($primary, 'Backing up', $type eq 'full' ? 1 : 2), "\n";
    await_next_second();
    return latest_backup();
}

sub digests {
    my @queries = @_;
    return join '', map { "SELECT count(*), md5(string_agg(r::text, ',')) FROM ($_) r;" } @queries;
}

# The rows of a table scan, and what each index finds, in its own order.
sub contents {
    my ($node) = @_;
    my @index_scans = (
        'SELECT id, notes FROM slow WHERE id > 100 ORDER BY id',
        "SELECT diagnosis FROM slow WHERE diagnosis > '$SECRET 2' ORDER BY diagnosis");
    my $settings = 'SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;';

    my $plans = $node->safe_psql('db', join '', $settings, map { "EXPLAIN $_;" } @index_scans);
    $plans =~ /using slow_pkey .* using slow_diagnosis_idx /s or croak "an index is not used: $plans";
    return $node->safe_psql('db', digests(map { "SELECT * FROM $_ ORDER BY id + 0" } qw(slow idle)) . $settings . digests(@index_scans));
}

sub write_round {
    $round++;
    on_both(<<"SQL");
INSERT INTO slow VALUES (1000 + $round, '$SECRET new $round', repeat('$SECRET', 300));
UPDATE slow SET diagnosis = diagnosis || ' $round', notes = notes || $round WHERE id % 50 = $round;
DELETE FROM slow WHERE id = 300 + $round;
SQL
    return;
}

# Notes a recovery target, between writes that a restore must and must not bring back.
sub mark {
    my ($name) = @_;

    write_round();
    $points{$name} = {
        time => sql('SELECT clock_timestamp()'),
        contents => contents($twin),
        backup => latest_backup()->{label},
    };
    write_round();
    return;
}

sub await_archive {
    my $last = sql('SELECT pg_walfile_name(pg_switch_wal())');
    wait_until($primary, 'db', "SELECT last_archived_wal >= '$last' FROM pg_stat_archiver");
    return;
}

sub start_recovered {
    my ($node) = @_;

    $node->start;
    wait_until($node, 'postgres', 'SELECT NOT pg_is_in_recovery()');
    return;
}

# Starts the copy at that point, with only this principal key in its keyring. It is restored into an
# empty directory or, with "delta", over what it was before, which takes a fraction of the time.
sub restore_copy {
    my ($name, $key, $delta) = @_;

    $copy->stop('immediate');
    remove_tree($copy->data_dir) if !$delta;
    {
        local @ENV{qw(COPY TARGET PGBACKREST_DELTA)} =
          (File::Spec->rel2abs($copy->data_dir), $points{$name}{time}, $delta ? 'y' : 'n');
        like($guide->shell($copy, 'Restoring', 1), qr/restore backup set \Q$points{$name}{backup}\E,/,
            'the restore starts from the last backup before its target');
    }
    $copy->append_conf('postgresql.conf', keyring_setting('copy') . 'port = ' . $copy->port);
    copy_keyring('safe', 'copy', $key);
    start_recovered($copy);
    return;
}

sub is_restored {
    my ($node, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is(contents($node), $points{$name}{contents}, "the table and its indexes have the twin's rows");
    is(check_failure($node), '', 'verify_database() passes');
    return;
}

sub set_up {
    write_file($ENV{PGBACKREST_CONFIG}, $guide->block('ini', 'Setting up', 1) . <<"CONF");

pg1-socket-path=${\ $primary->host}
pg1-port=${\ $primary->port}

[global]
lock-path=$folder/lock
log-path=$folder
spool-path=$folder/spool
archive-timeout=$PostgreSQL::Test::Utils::timeout_default
CONF

    # Small segments keep an uncompressed archive small.
    $primary->init(allows_streaming => 'logical', extra => [qw(-k --wal-segsize=1 --no-locale --encoding=UTF8)]);
    $primary->append_conf('postgresql.conf', keyring_setting('primary') . <<"CONF");
shared_preload_libraries = 'tdeoutput'
shared_buffers = 16MB
autovacuum = off
${\ $guide->block('ini', 'Setting up', 2)}
CONF
    mkdir "$folder/temporary" and symlink "$folder/temporary", "$data/base/pgsql_tmp"
      or croak "could not move the temporary files: $!";
    $primary->start;
    $guide->shell($primary, 'Setting up');

    create_database($primary, 'db', 'tde_heap');
    create_database($twin, 'db', 'heap');

    # "slow" has some 600 blocks, so that Halfway can keep its re-keying unfinished.
    for my $table ([ slow => $SECRET, '' ], [ idle => $SECRET, '' ], [ plain => $PUBLIC, 'USING heap' ]) {
        my ($name, $marker, $method) = @{$table};
        on_both(<<"SQL");
CREATE TABLE $name (id int PRIMARY KEY, diagnosis text, ward text, notes text) $method WITH (fillfactor = 10);
CREATE INDEX ON $name (diagnosis);
ALTER TABLE $name ALTER notes SET STORAGE EXTERNAL;
INSERT INTO $name SELECT g, '$marker ' || g, '$marker', repeat('$marker', CASE g % 25 WHEN 1 THEN 400 ELSE 40 END)
    FROM generate_series(1, ${\ ($name eq 'slow' ? 630 : 30)}) g;
VACUUM (FREEZE, ANALYZE) $name;
SQL
    }
    sql('CREATE EXTENSION pageinspect');
    $old_key = active_key($primary, 'db', 'slow');
    await_next_second();
    return;
}

sub note_wrappings {
    push @wrappings, wrappings_of($primary, 'db', active_key($primary, 'db', 'idle'));
    return;
}

set_up();

subtest 'a full backup, and an incremental one after a rotation' => sub {
    is(sql("SELECT count(*) FILTER (WHERE encrypted) FROM tde_heap.coverage WHERE kind = 'index'"), 4, 'the indexes are sealed');
    note_wrappings();
    is_among([ map { paths_of($_) } qw(slow idle) ], sound_files(back_up('full')), 'pgBackRest has checked the encrypted pages');
    is(keys_to_keep(), 'main', 'the repository needs one principal key');
    mark('unrotated');

    sql("SELECT tde_heap.set_principal_key('2027')");
    copy_keyring('primary', 'safe');
    note_wrappings();
    mark('rotated');
    my $backup = back_up('incr');
    is_among([ path_of('tde_heap.key_store') ], sound_files($backup), 'a rotation adds the key store');
    is_deeply([ grep { !$backup->{files}{$_}{reference} } paths_of('idle') ], [], 'and no table');
    is(keys_to_keep(), '2027 main', 'the repository now needs both keys');
};

subtest 'incremental backups during a re-keying, and after its erasure' => sub {
    my @erased = wrappings_of($primary, 'db', $old_key);

    start_slow_rekeying($primary);
    $new_key = active_key($primary, 'db', 'slow');
    back_up('incr');
    reseal_more($primary);
    mark('halfway');
    is(finish_key_work($primary), 'slow', 'the re-keying was unfinished until now');
    is(copies_on_disk($primary, 'db', @erased), 0, 'the old key is overwritten');

    # This table's plain file takes minutes to overwrite.
    set_rate($primary, erasure => '8kB');
    sql(<<"SQL");
CREATE TABLE converted USING heap WITH (fillfactor = 10) AS SELECT repeat('$PUBLIC', 60) FROM generate_series(1, 600);
CHECKPOINT;
ALTER TABLE converted SET ACCESS METHOD tde_heap;
SQL
    my $backup = back_up('incr');
    ok(files_containing($PUBLIC, glob "$data/$TRASH/*"), 'control: the trash had a plain file throughout the backup');
    is_deeply([ grep { /pgsql_tmp/ } keys %{ $backup->{files} }, repository_files() ], [], 'the backup leaves it out');
    is_among([ path_of('tde_heap.key_store'), paths_of('slow') ], sound_files($backup),
        'the overwritten and the re-keyed pages have right checksums');

    my $copied = "$repository/backup/prod/$backup->{label}/pg_data/" . path_of('tde_heap.key_store');
    ok(files_containing((wrappings_of($primary, 'db', $new_key))[0], $copied), 'control: that backup has the new key');
    ok(!grep({ files_containing($_, $copied) } @erased), 'it lacks the erased one');
    is_among([ 'WAL', path_of('tde_heap.key_store') ], places_of(@erased), 'which WAL and older backups still have');
    mark('erased');
    await_archive();
    like(repository_info(), qr/\A(?!.*error).*status: ok/s, 'no backup had a bad page');
};

subtest 'what the repository holds' => sub {
    is_among([ 'WAL', path_of('pg_statistic'), grep { $_ ne path_of('plain_pkey') } paths_of('plain') ], places_of($PUBLIC),
        "control: a plain table's value is in WAL, statistics, the table, its TOAST table and its index");
    is_deeply(places_of($SECRET), [], "an encrypted table's is nowhere");

    my @keys = slurp_file(own_keyring('primary')) =~ /^([[:xdigit:]]{64}) /gm;
    is(scalar @keys, 2, 'control: the keyring has both principal keys');
    is_deeply(places_of(map { ($_, pack 'H*', $_) } @keys), [], 'the repository has neither');
    is(scalar(uniq map { $_->{contents} } values %points), 4, 'control: the twin had other rows at each target');
};

subtest 'a restore to before the rotation, at first without the old principal key' => sub {
    restore_copy('unrotated', '2027');

    $copy->wait_for_log(qr/WARNING:  database "db" cannot be read without principal key "main"/);
    fails_like($copy, 'db', 'TABLE slow', qr/42704: .*Principal key "main" is not in keyring/s, 'a query names the key');
    like(check_failure($copy), qr/Principal key "main" is not in keyring/, "so does the guide's check, which fails");
    copy_keyring('safe', 'copy', 'main');
    is_restored($copy, 'unrotated');
    ok(-l "$data/base/pgsql_tmp" && !-l $copy->data_dir . '/base/pgsql_tmp', 'the link for temporary files is not restored');
};

subtest 'a restore to between the rotation and the re-keying, from a backup older than both' => sub {
    restore_copy('rotated', '2027', 'delta');

    is_restored($copy, 'rotated');
    is(keys_on_pages($copy, 'db', 'slow'), $old_key, 'the rows are under the key that the primary has erased');
};

subtest 'a restore to the middle of the re-keying, at first without its principal key' => sub {
    restore_copy('halfway', 'main', 'delta');

    wait_until($copy, 'db', q{SELECT last_error LIKE '%"2027"%' FROM tde_heap.rekey_progress});
    copy_keyring('safe', 'copy', '2027');
    is(keys_on_pages($copy, 'db', 'slow'), join(' ', sort $old_key, $new_key), 'the rows are under two keys');
    is_restored($copy, 'halfway');
    is(finish_key_work($copy), 'slow', 'the re-keying goes on to its end');
    is(keys_on_pages($copy, 'db', 'slow'), $new_key, 'and leaves one key');
    is_restored($copy, 'halfway');
};

subtest 'a restore to after the erasure' => sub {
    restore_copy('erased', '2027');

    is_restored($copy, 'erased');
    is($copy->safe_psql('db', "SELECT key_id FROM tde_heap.keys WHERE key_id IN ('$old_key', '$new_key')"), $new_key,
        'the old key stays erased');
    is($copy->safe_psql('db', "SELECT count(*) FROM converted WHERE repeat LIKE '$PUBLIC%'"), 600,
        'the table whose old file was in the trash is whole');
};

subtest 'a delta restore of the primary, to before the rotation' => sub {
    local $ENV{TARGET} = $points{unrotated}{time};

    $primary->stop;
    my ($doomed) = grep { files_containing($PUBLIC, $_) } glob "$data/$TRASH/*";
    link $doomed // croak('the trash is empty'), "$folder/watched" or croak "could not link $doomed: $!";
    $guide->shell($primary, 'Restoring', 2);
    ok(!-e "$data/$TRASH" && files_containing($PUBLIC, "$folder/watched"), 'it removes the trash without overwriting it');
    ok(!-l "$data/base/pgsql_tmp", 'and the link for temporary files');
    start_recovered($primary);
    is_restored($primary, 'unrotated');
    is(keys_to_keep(), 'main', "the list of keys has forgotten the abandoned timeline's");
};

subtest 'erasing a table from the repository' => sub {
    my $rows = digests('SELECT * FROM slow ORDER BY id');

    sql('DROP TABLE idle');
    like($guide->sql($primary, 'db', 'Erasure', 1), qr/\At$/m, 'its key is erased');
    copy_keyring('primary', 'safe');
    is(keys_to_keep(), '2028 main', 'the old backups need the old principal key');
    is_among([ 'WAL', path_of('tde_heap.key_store') ], places_of(@wrappings), "control: the repository has the table's key");

    await_next_second();
    $guide->shell($primary, 'Erasure');
    is_deeply(places_of(@wrappings), [], 'after a full backup and expiry it does not');
    is(keys_to_keep(), '2028', 'and needs only the new principal key');
    $guide->sql($primary, 'db', 'Erasure', 2);
    is_deeply([ sort(slurp_file(own_keyring('primary')) =~ /^[[:xdigit:]]{64} (.+)/gm) ], [qw(2027 2028)], 'the old one is destroyed');

    await_next_second();
    $points{expired} = { time => sql('SELECT clock_timestamp()'), backup => latest_backup()->{label} };
    my $expected = sql($rows);
    sql('DELETE FROM slow WHERE id = 1');
    await_archive();
    restore_copy('expired', '2028', 'delta');
    is($copy->safe_psql('db', $rows), $expected, 'the other table is restored without it');
    is(check_failure($copy), '', 'verify_database() passes');
};

subtest 'control: a damaged page' => sub {
    my $path = path_of('slow');

    $primary->stop;
    my $bytes = slurp_file("$data/$path");
    substr($bytes, 10 * 8192 - 20, 1) ^= "\x01";
    write_file("$data/$path", $bytes);
    $primary->start;
    is_deeply(back_up('incr')->{files}{$path}{'checksum-page-error'}, [9], 'a backup succeeds, and notes the page');
    like(repository_info(), qr/error\(s\) detected/, '"pgbackrest info" tells');
    like(check_failure($primary), qr/block 9\b/, "the guide's check fails");
};

done_testing();
