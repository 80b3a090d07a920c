# tde_heap.verify() finds all damage in one pass, and none where there is none.
use strict;
use warnings;

use Background qw(while_repeating);
use Docs;
use Files qw(table_file write_file);
use Keys qw(set_rate);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node keyring_path fails_like create_samples change_samples);
use Test::More;

my $PAGE = 8192;
my $node = encrypted_node('verified');
my $page = Docs->new('audit', '-d clinic' => '-d db');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub findings {
    my ($table, $server, $before) = @_;
    return ($server // $node)->safe_psql('db', ($before // '') . <<"SQL");
SELECT regexp_replace(object::text, '^pg_toast.pg_toast_\\d+', 'toast') COLLATE "C" AS name, kind, block, item, row_ctid
    FROM tde_heap.verify('$table') WHERE detail <> '' AND remedy <> '' ORDER BY name, block, item
SQL
}

sub lines { my @lines = @_; return join "\n", @lines }

sub set_checksums {
    my ($action) = @_;
    return run_log([ 'pg_checksums', '--no-sync', "--$action", $node->data_dir ]);
}

# Each edit is [relation, block, code], and changes the page in $_.
sub damage {
    my @edits = @_;
    my %files = map { $_->[0] => table_file($node, 'db', $_->[0]) } @edits;
    $node->stop;
    for my $edit (@edits) {
        my ($relation, $block, $change) = @{$edit};
        my $bytes = slurp_file($files{$relation});
        $change->() for substr $bytes, $block * $PAGE, $PAGE;
        write_file($files{$relation}, $bytes);
    }
    return $node->start;
}

sub flip {
    my ($item, $offset, $mask) = @_;
    return sub {
        my $start = unpack('V', substr $_, 20 + 4 * $item, 4) & 0x7FFF;
        my $bits = $mask // "\1";
        substr($_, $start + $offset, length $bits) ^= $bits;
    };
}

sub overwrite {
    my ($offset, $bytes) = @_;
    return sub { substr $_, $offset, length $bytes, $bytes };
}

sub toast_of { my ($table) = @_; return sql("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = '$table'::regclass") }

# Rows 1 to 8 have a value of four chunks, which fill one page.
sub fill {
    my ($table) = @_;
    return sql(<<"SQL");
CREATE TABLE $table (id int, word text, body text);
ALTER TABLE $table ALTER body SET STORAGE EXTERNAL;
INSERT INTO $table SELECT g, md5(g::text), CASE WHEN g <= 8 THEN repeat('x', 7800) END FROM generate_series(1, 1500) g;
ALTER TABLE $table ADD PRIMARY KEY (id);
CREATE INDEX ON $table (word) INCLUDE (id);
VACUUM $table;
SQL
}

$node->stop;
set_checksums('disable');    # the default differs between versions
$node->start;
sql('CREATE EXTENSION pageinspect; CREATE ROLE reader');
create_samples($node, 'db');
change_samples($node, 'db');
fill($_) for qw(patients torn zeroed astray summed);
sql(<<'SQL');
CREATE UNLOGGED TABLE unlogged AS SELECT 1 AS id;
CREATE INDEX ON documents (later, (id % 3), nullif(id % 2, 0), left(body, 200) DESC);
BEGIN; INSERT INTO documents (id, body) VALUES (-1, noise('gone', 5000)); ROLLBACK;
SQL

subtest 'sound tables' => sub {
    is(findings($_), '', $_) for qw(documents parted summary patients unlogged);
    is(findings('t', $node, 'CREATE TEMP TABLE t AS TABLE patients; CREATE INDEX ON t (word);'), '', 'a temporary one');
    is($page->shell($node, 'A whole database'), 'CALL', 'the database passes');
    fails_like($node, 'db', "SELECT tde_heap.verify('$_')", qr/42809/) for qw(unencrypted patients_pkey);
    fails_like($node, 'db', "SET ROLE reader; SELECT tde_heap.verify('patients')", qr/42501: permission denied/);
    fails_like($node, 'db', "GRANT EXECUTE ON FUNCTION tde_heap.verify TO reader; SET ROLE reader; SELECT tde_heap.verify('patients')",
        qr/42501: must be owner/);
};

my $standby = new_standby('standby', $node, conf => 'hot_standby_feedback = on');
subtest 'beside writes and re-keyings' => sub {
    my $writer = $node->background_psql('db');
    $writer->query_safe('BEGIN; DELETE FROM documents WHERE id = 1');
    is(findings('documents', $node, "SET lock_timeout = '10s';"), '', 'it waits for no writer');
    $writer->quit;

    fill('busy');
    $node->wait_for_catchup($standby);
    set_rate($node, rekey => '400kB');
    my ($found, $overlaps) = ('', 0);
    my $writes = q{UPDATE busy SET word = md5(word), body = reverse(body) WHERE id IN (round % 8, round % 1500)};
    while_repeating($node, 'db', $writes, sub {
        sql("SELECT tde_heap.rekey('busy')");
        while (sql('SELECT count(*) FROM tde_heap.rekey_progress')) {
            $found .= findings('busy', $_) for $node, $standby;
            set_rate($node, rekey => 0) if ++$overlaps == 20;
        }
    });
    cmp_ok($overlaps, '>', 0, 'control: they overlap');
    is($found, '', 'nothing is found, on the primary or a standby');
};

subtest 'a missing key is no damage' => sub {
    my $keyring = keyring_path($node);
    my $saved = slurp_file($keyring);
    write_file($keyring, '');
    $node->restart;
    is(findings('patients'), 'patients|key|||', 'one row says so');
    like(sql("SELECT detail FROM tde_heap.verify('patients')"), qr/Principal key "main" is not in keyring/, 'and why');
    fails_like($node, 'db', 'CALL tde_heap.verify_database()', qr/55000: verification is incomplete/);
    write_file($keyring, $saved);
};

my $root = sql("SELECT root FROM bt_metap('patients_pkey')");
my $torn_leaf = sql("SELECT (ctid::text::point)[0] FROM bt_page_items('torn_pkey', $root) WHERE itemoffset = 2");
damage(
    [ patients => 1, flip(1, 60) ],
    [ patients => 1, flip(2, 26) ],                   # the key's id
    [ patients => 1, flip(3, 24) ],                   # the format
    [ patients => 2, flip(4, 3, "\x40") ],            # xmin
    [ patients => 2, overwrite(20 + 4 * 5, "\xFF\xFF\xFE\xFF") ],
    [ patients => 3, overwrite(12, "\xFF\xFF") ],     # pd_lower
    [ patients => 4, flip(7, 18) ],                   # the number of columns
    [ toast_of('patients') => 0, flip(2, 500) ],
    [ toast_of('patients') => 0, flip(4, 32, "\xFF\xFF") ],
    [ toast_of('patients') => 2, overwrite(0, "\0" x $PAGE) ],
    [ toast_of('patients') => 3, overwrite(12, "\xFF\xFF") ],
    [ patients_pkey => $root, flip(2, 10) ],
    [ patients_pkey => 3, flip(1, 10) ],              # a high key
    [ patients_pkey => 3, flip(9, 10) ],
    [ patients_word_id_idx => 3, flip(5, 30) ],
    [ patients_word_id_idx => 3, flip(6, 8, "\xFE") ],
    [ torn_pkey => $torn_leaf, overwrite(12, "\xFF\xFF") ],
    [ torn_word_id_idx => 1, overwrite(32, 'not a label') ],
    [ zeroed_pkey => $torn_leaf, overwrite(0, "\0" x $PAGE) ],
    [ zeroed => 2, overwrite(0, "\0" x $PAGE) ],
    [ astray_pkey => 3, flip(5, 4, "\x40") ],         # where the row is
    [ odd => 0, flip(1, 60) ]);

my @damaged = (
    'patients|TOAST value|0|3|(0,3)', 'patients|TOAST value|0|4|(0,4)',
    (map { "patients|row|$_->[0]|$_->[1]|($_->[0],$_->[1])" } [ 1, 1 ], [ 1, 2 ], [ 1, 3 ], [ 2, 4 ], [ 2, 5 ]),
    'patients|page|3||', 'patients|row|4|7|(4,7)',
    (map { "patients_pkey|index entry|$_|" } sort '3|1', '3|9', "$root|2"),
    'patients_word_id_idx|index entry|3|5|', 'patients_word_id_idx|index entry|3|6|',
    'toast|TOAST chunk|0|2|(0,1)', 'toast|TOAST chunk|0|4|(0,1)', 'toast|page|2||', 'toast|page|3||');
is(findings('patients'), lines(@damaged), 'rows, chunks, pages and entries of all levels, in one pass');
is(findings('patients', $node, 'SET zero_damaged_pages = on;'), lines(@damaged), 'it wipes out no page');
is(scalar(split /\n/, $page->sql($node, 'db', 'Verifying')), scalar @damaged, "the manual's query");
is(findings('torn'), lines("torn_pkey|page|$torn_leaf||", 'torn_word_id_idx|index|||'), 'an index page, and a label');
is(findings('zeroed'), lines('zeroed|page|2||', "zeroed_pkey|page|$torn_leaf||"), 'pages of zeros, in a table and a tree');
is(findings('astray'), 'astray_pkey|index|||', 'an entry that leads elsewhere');
is(sql("SELECT table_name, row_ctid FROM tde_heap.verify('parted')"), 'odd|(0,1)', 'a partition');
$node->wait_for_catchup($standby);
is(findings('patients', $standby), '', 'the standby has sound files of its own');

local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
command_checks_all([ 'sh', '-c', $page->block('sh', 'A whole database') ], 1, [],
    [ qr/public[.]odd, row, block 0, item 1: It fails/, qr/public[.]astray_pkey/, qr/found damage: ${\ (@damaged + 6)} items/ ],
    'the whole database');

sql("SELECT tde_heap.discard_damaged_row('odd', '(0,1)'); REINDEX TABLE torn; REINDEX TABLE zeroed; REINDEX TABLE astray");
is(findings($_), '', "the remedy mends $_") for qw(parted torn zeroed astray);

my $file = table_file($node, 'db', 'astray');
$node->stop;
truncate $file, 5 * $PAGE or BAIL_OUT("could not truncate $file: $!");
$node->start;
is(sql("SELECT count(*) FROM tde_heap.verify('astray') WHERE detail ~ 'cut short'"), 2, 'each index tells of a file that is cut short');

sql('DROP TABLE patients; CHECKPOINT');
$node->stop;
set_checksums('enable');
$node->start;
damage([ summed => 1, flip(1, 60) ], [ summed => 5, flip(2, 60) ], [ summed_pkey => 3, flip(2, 10) ]);
is(findings('summed'), lines('summed|page|1||', 'summed|page|5||', 'summed_pkey|page|3||'), 'checksums');
is( findings('summed', $node, 'SET ignore_checksum_failure = on;'),
    lines('summed|row|1|1|(1,1)', 'summed|row|5|2|(5,2)', 'summed_pkey|index entry|3|2|'), 'and what is behind them');

done_testing();
