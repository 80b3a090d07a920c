# The types that the library formats itself, against the server's functions, which write every value
# when direct encoding is off. The values are seeded, and include each type's extremes.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(format_node create_database);
use Test::More;

my $node = format_node('primary', 'tde_heap');
create_database($node, 'formatted', 'tde_heap');
$node->safe_psql('formatted', <<'SQL');
CREATE FUNCTION between_(low numeric, high numeric) RETURNS numeric
    RETURN floor(low + (high - low) * (random()::numeric + random()::numeric * 1e-15));
CREATE FUNCTION digits(count numeric) RETURNS text
    RETURN (SELECT string_agg(CASE WHEN random() < 0.4 THEN 0 ELSE between_(0, 10) END::text, '')
        FROM generate_series(0, count));
CREATE FUNCTION sign_() RETURNS text RETURN CASE WHEN random() < 0.5 THEN '-' ELSE '' END;
CREATE FUNCTION moment(first_year int, last_year int) RETURNS timestamp
    RETURN make_timestamp(first_year, 1, 1, 0, 0, 0)
        + between_(0, (last_year - first_year) * 365)::int * interval '1 day'
        + round(between_(0, 86400e6), -between_(0, 8)::int)::float8 * interval '1 us';

CREATE DOMAIN price AS numeric(12, 2);
CREATE TABLE numbers (small int2, medium int4, large int8, single float4, double float8,
    exact numeric, cost price);
CREATE TABLE times (day date, local timestamp, zoned timestamptz);
CREATE TABLE others (flag bool, id uuid, words text, bounded varchar(9), padded char(4), doc json,
    raw bytea);
CREATE PUBLICATION numbers FOR TABLE numbers;
CREATE PUBLICATION times FOR TABLE times;
CREATE PUBLICATION others FOR TABLE others;

CREATE FUNCTION messages(publication text, is_binary bool, is_direct bool) RETURNS bytea[]
LANGUAGE sql AS $$
    SELECT set_config('tdeoutput.direct_encoding', is_direct::text, true);
    SELECT array_agg(data) FROM pg_logical_slot_peek_binary_changes(publication, NULL, NULL,
        'proto_version', '1', 'publication_names', publication, 'binary', is_binary::text)
    WHERE get_byte(data, 0) = ascii('I')
$$;

-- For each choice, the first message that differs, or else how many are equal.
CREATE FUNCTION compare(publication text, is_binary bool, setting text, choices text[])
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE choice text;
BEGIN
    FOREACH choice IN ARRAY choices LOOP
        PERFORM set_config(setting, choice, true);
        RETURN NEXT (SELECT coalesce(
                min(format('%s: %s, not %s', choice, encode(ours, 'hex'), encode(theirs, 'hex')))
                    FILTER (WHERE ours IS DISTINCT FROM theirs), count(*)::text)
            FROM unnest(messages(publication, is_binary, true),
                messages(publication, is_binary, false)) pair (ours, theirs));
    END LOOP;
END $$;
SQL

# pgoutput writes a table's first row itself, so no extreme comes first.
my %rows = (numbers => <<'NUMBERS', times => <<'TIMES', others => <<'OTHERS');
INSERT INTO numbers SELECT between_(-32768, 32767), between_(-2 ^ (g % 32)::numeric, 2e9),
        between_(-2 ^ (g % 64)::numeric, 2 ^ (g % 63)::numeric),
        (random() - 0.5) * 10 ^ between_(-36, 38)::int, (random() - 0.5) * 10 ^ between_(-300, 308)::int,
        (sign_() || digits(g % 23) || '.' || digits(g % 17) || 'e'
            || CASE WHEN g % 5 = 0 THEN between_(-400, 400) ELSE between_(-9, 20) END)::numeric,
        between_(-1e9, 1e9) / 10 ^ (g % 12)::numeric
    FROM generate_series(1, 4000) g;
INSERT INTO numbers (small, medium, large) VALUES (0, 0, 0), (32767, 2147483647, 9223372036854775807),
    (-32768, -2147483648, -9223372036854775808);
INSERT INTO numbers (single, double) VALUES ('NaN', 'NaN'), ('Infinity', 'Infinity'), ('-0', '-0'),
    ('-Infinity', '-Infinity'), (0, 0), ('-1.17549435e-38', '-2.2250738585072014e-308'),
    ('1e-45', '5e-324'), ('-3.4028235e38', '-1.7976931348623157e308'), (1e6, 1e15), (1e-4, 1e-5);
INSERT INTO numbers (exact) SELECT unnest(ARRAY['NaN', 'Infinity', '-Infinity', '0', '0.000', '9999',
    '10000', '-0.0001', '0.00001', '1e255', '1e256', '1e-63', '1e-64', '-1e-256', '1e131071',
    '-1e-16383', '0e-16383', repeat('9', 131072) || '.' || repeat('9', 16383)])::numeric;
NUMBERS
INSERT INTO times SELECT at, at, at AT TIME ZONE 'UTC'
    FROM (SELECT CASE g % 4 WHEN 0 THEN moment(-4000, 12000) WHEN 1 THEN moment(2030, 3000)
        ELSE moment(1830, 2045) END FROM generate_series(1, 600) g) moments (at);
-- Around the changes of clocks in several zones and eras, and the ends of the four-digit years
INSERT INTO times (zoned) SELECT (day + hour * interval '1 h' - early) AT TIME ZONE 'UTC'
    FROM unnest('{1883-11-18, 1967-04-30, 2021-03-28, 2021-11-07, 2024-10-05, 2500-03-14,
            0001-12-31 BC, 0001-01-01, 9999-12-31, 10000-01-01}'::date[]) day,
        generate_series(0, 23) hour, unnest('{0, 1 us}'::interval[]) early;
INSERT INTO times SELECT at, at, at AT TIME ZONE 'UTC'
    FROM unnest('{infinity, -infinity, epoch, 4714-11-25 BC, 294276-12-30 23:59:59.999999,
        0001-12-31 23:59:59.999999 BC, 0001-01-01, 1999-12-31 23:59:59.999999, 2000-01-01,
        2000-02-29 00:00:00.000001, 1900-03-01 10:10:10.1, 9999-12-31 23:59:59.999999,
        10000-01-01}'::timestamp[]) at;
INSERT INTO times (day) VALUES ('4714-11-24 BC'), ('5874897-12-31');
TIMES
INSERT INTO others SELECT random() < 0.5, md5(words)::uuid, words, left(words, 9), left(words, 2),
        to_json(words), decode(substr(md5(words), 1, 2 * (g % 16)), 'hex')
    FROM (SELECT g, translate(digits(g % 50), '0123', 'é"\ ') FROM generate_series(1, 500) g) v (g, words);
INSERT INTO others (id, words) VALUES ('00000000-0000-0000-0000-000000000000', ''),
    ('ffffffff-ffff-ffff-ffff-ffffffffffff', repeat('é', 50000));
OTHERS

for my $table (sort keys %rows) {
    $node->safe_psql('formatted', <<"SQL");
SELECT pg_create_logical_replication_slot('$table', 'pgoutput'), setseed(0.17);
BEGIN; $rows{$table} COMMIT;
SQL
}

sub compare {
    my ($table, $setting, $choices, $before) = @_;
    my $count = $node->safe_psql('formatted', "SELECT count(*) FROM $table");
    $before //= '';
    for my $binary ($setting eq 'client_encoding' ? qw(false true) : 'false') {
        my $results = "SELECT DISTINCT compare('$table', $binary, '$setting', $choices) LIMIT 5";
        is($node->safe_psql('formatted', "$before $results"),
            $count, "$before $table, binary $binary: each $setting");
    }
    return;
}

my $date_styles = q{ARRAY(SELECT style || ',' || fields
    FROM unnest('{ISO, SQL, Postgres, German}'::text[]) style, unnest('{DMY, MDY, YMD}'::text[]) fields)};
my $zones = q{ARRAY(SELECT name FROM pg_timezone_names WHERE name !~ '^posix/')
    || '{5.5, -11, "<odd>-03:21", XXX+167, "AAA3BBB,M3.2.0,M11.1.0", "AAA3BBB,0/0,J365/25"}'};
my $encodings = q{'{UTF8, SQL_ASCII}' || ARRAY(SELECT pg_encoding_to_char(contoencoding)::text
    FROM pg_conversion WHERE condefault AND conforencoding = pg_char_to_encoding('UTF8'))};
my $encodings_with_accents = q{'{UTF8, LATIN1, LATIN9, WIN1252, GB18030, EUC_JP, SQL_ASCII}'};

compare('numbers', 'extra_float_digits', 'ARRAY(SELECT generate_series(-15, 3)::text)');
compare('times', 'DateStyle', $date_styles, "SET TimeZone = '$_';") for qw(UTC America/St_Johns);
compare('times', 'TimeZone', $zones);
compare('others', 'bytea_output', q{'{hex, escape}'});
compare($_, 'client_encoding', $encodings) for qw(numbers times);
compare('others', 'client_encoding', $encodings_with_accents);

done_testing();
