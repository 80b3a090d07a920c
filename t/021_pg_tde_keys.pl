# Finding pg_tde's keys when providers, names and files change under the reader.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(while_repeating);
use Files qw(write_file key_file);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins;

# Rows of integers parse under any key, and a dropped table has no index to check them with.
sub short_lived_table {
    my ($name, $type) = @_;
    return <<"SQL";
CREATE TABLE $name (a $type, b $type, c $type, d $type);
INSERT INTO $name VALUES (1000001, 1000002, 1000003, 1000004);
DROP TABLE $name;
SQL
}

sub on_encrypted {
    my ($twins, $sql) = @_;
    $_->safe_psql($twins->database, $sql) for $twins->encrypted_nodes;
    return;
}

sub rotate {
    my ($twins, $name, $provider) = @_;
    return on_encrypted($twins, "SELECT pg_tde_rotate_principal_key('$name', '$provider')");
}

# A key record names its principal key, but not the provider.
sub same_name_in_two_providers {
    my $twins = Twins->new('pg_tde', database => 'providers');

    on_encrypted($twins, "SELECT pg_tde_add_key_provider_file('other', 'other.keyring')");
    $twins->new_slots;
    $twins->run(short_lived_table('before_any_rotation', 'text'));
    rotate($twins, 'main', 'other');
    $twins->run(short_lived_table('after_one', 'text'));
    rotate($twins, 'last', 'ring');
    $twins->same_stream('main_1 in two providers, the first from before the slot');

    $twins->new_slots;
    for my $provider (qw(ring other)) {
        rotate($twins, 'twice', $provider);
        $twins->run(short_lived_table("in_$provider", 'int'));
    }
    rotate($twins, 'last', 'ring');
    $twins->same_stream('twice_1 in two providers, each named by a rotation');
    return;
}

sub unlabelled_keys {
    my $twins = Twins->new('pg_tde', database => 'unlabelled');

    $twins->run(<<'SQL');
CREATE TABLE one (a text, b text, c text, d text);
CREATE TABLE two (LIKE one);
CREATE TABLE three (LIKE one);
SQL
    $twins->check('one of several unlabelled keys fits each dropped table', <<'SQL');
INSERT INTO two VALUES ('these', 'four', 'words', 'fit');
INSERT INTO one VALUES ('and', 'so', 'does', repeat(noise('this', 12), 900));
DROP TABLE one, two, three;
SQL
    return;
}

# A race seldom meets the states that a rotation passes through, so each is also set up by hand.
sub halted_rotation {
    my $twins = Twins->new('pg_tde', database => 'halted');
    my @maps = map { key_file($_, 'halted', 'map') } $twins->encrypted_nodes;
    my @data = map { key_file($_, 'halted', 'dat') } $twins->encrypted_nodes;

    # The dropped table makes the rotation move the other's entries.
    $twins->run('CREATE TABLE gone (v text); CREATE TABLE t (v text); DROP TABLE gone');
    my %old = map { $_ => slurp_file($_) } @maps, @data;
    $twins->run(':rotate');
    my %new = map { $_ => slurp_file($_) } @maps, @data;

    # The slots start after the rotation's record, so they have only the files.
    $twins->new_slots;
    $twins->run("INSERT INTO t VALUES (noise('a', 100))");
    write_file($_, $old{$_}) for @maps, @data;
    write_file("$_.r", substr $new{$_}, 0, 300) for @maps;
    $twins->same_stream('a rotation that is writing its new files');
    write_file("$_.r", $new{$_}) for @maps, @data;
    unlink @maps;
    $twins->same_stream('one that has removed the old map');
    unlink @data;
    $twins->same_stream('one that has removed both old files');
    rename "$_.r", $_ for @maps;
    $twins->same_stream('one that has renamed the new map');
    rename "$_.r", $_ for @data;
    return;
}

# The table is older than the slot, so every read takes its key from the files being replaced.
sub concurrent_rotations {
    my $twins = Twins->new('pg_tde', database => 'rotating');
    my $reads = 150;

    $twins->run('CREATE TABLE t (id int PRIMARY KEY, v text)');
    $twins->new_slots;
    $twins->run("INSERT INTO t VALUES (1, noise('a', 100))");
    $twins->same_stream('before the rotations');

    for my $slot ($twins->encrypted_slots) {
        my $node = $slot->node;
        my $query = $slot->query(upto => $node->lsn('flush')) . ";\n";
        my $expected = $node->safe_psql('rotating', $query);
        my $rotate = "PERFORM pg_tde_rotate_principal_key('${\ $slot->plugin}' || round, 'ring')";
        my ($stdout, $stderr);

        my $rounds = while_repeating($node, 'rotating', $rotate,
            sub { (undef, $stdout, $stderr) = $node->psql('rotating', $query x $reads) });
        cmp_ok($rounds, '>', 0, 'keys were rotated during the reads');
        is($stderr, '', 'no read fails');
        ok($stdout eq join("\n", ($expected) x $reads), 'and all give the same bytes');
    }
    return;
}

same_name_in_two_providers();
unlabelled_keys();
halted_rotation();
concurrent_rotations();

done_testing();
