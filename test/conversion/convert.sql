SELECT CASE amname WHEN 'heap' THEN tde_heap.encrypt(c.oid) ELSE tde_heap.decrypt(c.oid) END
    FROM pg_class c JOIN pg_am a ON a.oid = relam
    WHERE relname IN ('keyed', 'keyless')
        AND c.oid NOT IN (SELECT relation FROM tde_heap.conversion_progress);
