-- For the publisher and the subscriber.
CREATE TABLE accounts (id int PRIMARY KEY, balance int, note text, passing int);
CREATE TABLE archive (id int PRIMARY KEY, note text);
CREATE INDEX ON archive (left(note, 40) DESC);
CREATE TABLE converted (id int PRIMARY KEY, changes int, note text);
CREATE INDEX ON converted (changes);
CREATE TABLE recent (id int, note text);
ALTER TABLE recent REPLICA IDENTITY FULL;
CREATE TABLE scratch_1 (id int PRIMARY KEY, note text);
CREATE TABLE scratch_2 (id int PRIMARY KEY, note text);

-- What was done. It only grows and has no key, so a lost or repeated transaction shows.
CREATE TABLE journal (action text, id bigint);
