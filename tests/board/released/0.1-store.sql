PRAGMA application_id = 1262703952;
BEGIN TRANSACTION;
CREATE TABLE bests (
        board_id INTEGER NOT NULL REFERENCES boards,
        user TEXT NOT NULL,
        run_id INTEGER NOT NULL,
        score_s REAL NOT NULL,
        submitted TEXT NOT NULL,
        PRIMARY KEY (board_id, user)
    ) WITHOUT ROWID;
INSERT INTO "bests" VALUES(1,'Zoë',3,1.00005572651384357085e-03,'2026-12-25T21:34:42.205Z');
INSERT INTO "bests" VALUES(1,'kernelcup:slow',1,4.00022290605537515079e-03,'2026-12-25T21:34:42.199Z');
CREATE TABLE blobs (
        sha256 TEXT PRIMARY KEY,
        content BLOB NOT NULL
    );
INSERT INTO "blobs" VALUES('c57bdedb24a584af9a7227ebe375a831721e41130dab21d9a2d5ef9efefac50f',X'64656620637573746F6D5F6B65726E656C2864617461293A0A2020202072657475726E2033202A20646174610A');
INSERT INTO "blobs" VALUES('d09ff7567c702b23a7d5d761755c0a5ef509a08d5917d7005371e3df19a3a040',X'2320C3A90A');
INSERT INTO "blobs" VALUES('d51f956cbd856fb1a7b9b0027dc64c04119d4d92d0b3539dc1622fe8bf3e6456',X'23206C6962726172790A');
INSERT INTO "blobs" VALUES('b5f8db69bb80e082d175ba34f5ed45ef2fdd5f3305478483d1ea5eff4ea3dc5a',X'232077616974696E670A');
CREATE TABLE boards (
        id INTEGER PRIMARY KEY,
        problem TEXT NOT NULL,
        version TEXT NOT NULL,
        device_name TEXT NOT NULL,
        arch TEXT NOT NULL,
        num_cu INTEGER NOT NULL,
        num_chiplets INTEGER NOT NULL,
        device_type TEXT NOT NULL,
        baseline TEXT NOT NULL DEFAULT '',  -- The user that speed-ups are measured against.
        cases TEXT NOT NULL DEFAULT '[]',   -- JSON: the specs of the ranked cases.
        revision INTEGER NOT NULL DEFAULT 0,  -- Grows with every change, so readers can cache.
        UNIQUE (problem, version, device_name, arch, num_cu, num_chiplets)
    );
INSERT INTO "boards" VALUES(1,'double','476944399977','NVIDIA H100 80GB HBM3','sm_90',132,1,'cuda','kernelcup:slow','[{"n": 8}, {"n": 16}]',6);
CREATE TABLE gpus (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        turn INTEGER NOT NULL DEFAULT 0     -- The latest turn that has started.
    );
INSERT INTO "gpus" VALUES('H100',0);
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        submission_id INTEGER REFERENCES submissions ON DELETE SET NULL,
        lane TEXT NOT NULL,                 -- The user whose turn it takes; empty for an admin's.
        gpu TEXT NOT NULL COLLATE NOCASE,
        mode TEXT NOT NULL,
        turn INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        attempts INTEGER NOT NULL DEFAULT 0,
        ticket TEXT UNIQUE,                 -- Of the attempt in progress: the one that may report.
        error TEXT NOT NULL DEFAULT '',
        created TEXT NOT NULL,
        started TEXT,
        finished TEXT
    );
INSERT INTO "jobs" VALUES(1,5,'Zoë','H100','leaderboard',0,'queued',0,NULL,'','2026-12-25T21:34:42.216Z',NULL,NULL);
CREATE TABLE problem_folders (
        problem TEXT PRIMARY KEY,
        folder BLOB NOT NULL
    );
CREATE TABLE results (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        public TEXT NOT NULL,
        secret TEXT
    );
INSERT INTO "results" VALUES(1,'{"schema":1,"problem":"double","status":"passed","device":{"name":"NVIDIA H100 80GB HBM3","arch":"sm_90","num_cu":132,"num_chiplets":1,"type":"cuda","memory_bytes":0,"versions":{"torch":"2.11","driver":"580"},"clocks":{},"peak_bytes_per_s":null,"peak_flops_per_s":null},"message":"","score_s":0.004000222906055375,"score_low_s":0.0039925536800190465,"score_high_s":0.004007892132091704,"ranking_by":"geom","subscores_s":{},"cases":[{"kind":"sweep","spec":{},"status":"passed","message":"","secret":true,"gates":{},"time_s":null,"low_s":null,"high_s":null,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":8},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.004000730300358922,"low_s":0.003996157182661102,"high_s":0.004005303418056742,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.003999264594726529,0.004000130018629371,0.004002796287720865],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":16},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.003999715576102323,"low_s":0.003985076394372309,"high_s":0.004014354757832337,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.003999614547192866,0.0040056580290521995,0.003993874152061903],"bytes_moved":null,"flops":null}],"problem_version":"476944399977","mode":"leaderboard","file":"entry.py","started":"2026-12-25T21:34:42.198Z","wall_s":0.0,"warnings":[],"isolation":[],"library_files":[],"log":"public words\n","secret":null}','{"seed": 918273645546372819, "cases": [{"kind": "sweep", "spec": {"n": 8, "offset": 7919}, "status": "passed", "message": "", "secret": true, "gates": {}, "time_s": null, "low_s": null, "high_s": null, "median_s": null, "std_s": null, "slack_s": null, "samples_s": [], "bytes_moved": null, "flops": null}], "log": "secret words\n", "failed_case": ""}');
INSERT INTO "results" VALUES(2,'{"schema":1,"problem":"double","status":"passed","device":{"name":"NVIDIA H100 80GB HBM3","arch":"sm_90","num_cu":132,"num_chiplets":1,"type":"cuda","memory_bytes":0,"versions":{"torch":"2.11","driver":"580"},"clocks":{},"peak_bytes_per_s":null,"peak_flops_per_s":null},"message":"","score_s":0.002000111453027687,"score_low_s":0.001996276840009523,"score_high_s":0.0020039460660458515,"ranking_by":"geom","subscores_s":{},"cases":[{"kind":"sweep","spec":{},"status":"passed","message":"","secret":true,"gates":{},"time_s":null,"low_s":null,"high_s":null,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":8},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.002000365150179461,"low_s":0.001998078591330551,"high_s":0.002002651709028371,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.0019996322973632645,0.0020000650093146854,0.0020013981438604324],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":16},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.0019998577880511615,"low_s":0.0019925381971861544,"high_s":0.0020071773789161686,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.001999807273596433,0.0020028290145260997,0.0019969370760309513],"bytes_moved":null,"flops":null}],"problem_version":"476944399977","mode":"leaderboard","file":"entry.py","started":"2026-12-25T21:34:42.205Z","wall_s":0.0,"warnings":[],"isolation":[],"library_files":[],"log":"public words\n","secret":null}','{"seed": 918273645546372819, "cases": [{"kind": "sweep", "spec": {"n": 8, "offset": 7919}, "status": "passed", "message": "", "secret": true, "gates": {}, "time_s": null, "low_s": null, "high_s": null, "median_s": null, "std_s": null, "slack_s": null, "samples_s": [], "bytes_moved": null, "flops": null}], "log": "secret words\n", "failed_case": ""}');
INSERT INTO "results" VALUES(3,'{"schema":1,"problem":"double","status":"passed","device":{"name":"NVIDIA H100 80GB HBM3","arch":"sm_90","num_cu":132,"num_chiplets":1,"type":"cuda","memory_bytes":0,"versions":{"torch":"2.11","driver":"580"},"clocks":{},"peak_bytes_per_s":null,"peak_flops_per_s":null},"message":"","score_s":0.0010000557265138436,"score_low_s":0.0009981384200047614,"score_high_s":0.0010019730330229257,"ranking_by":"geom","subscores_s":{},"cases":[{"kind":"sweep","spec":{},"status":"passed","message":"","secret":true,"gates":{},"time_s":null,"low_s":null,"high_s":null,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":8},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.0010001825750897305,"low_s":0.0009990392956652754,"high_s":0.0010013258545141855,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.0009998161486816323,0.0010000325046573427,0.0010006990719302162],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":16},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.0009999288940255808,"low_s":0.0009962690985930772,"high_s":0.0010035886894580843,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.0009999036367982165,0.0010014145072630499,0.0009984685380154757],"bytes_moved":null,"flops":null}],"problem_version":"476944399977","mode":"leaderboard","file":"entry.py","started":"2026-12-25T21:34:42.208Z","wall_s":0.0,"warnings":[],"isolation":[],"library_files":[],"log":"public words\n","secret":null}','{"seed": 918273645546372819, "cases": [{"kind": "sweep", "spec": {"n": 8, "offset": 7919}, "status": "passed", "message": "", "secret": true, "gates": {}, "time_s": null, "low_s": null, "high_s": null, "median_s": null, "std_s": null, "slack_s": null, "samples_s": [], "bytes_moved": null, "flops": null}], "log": "secret words\n", "failed_case": ""}');
INSERT INTO "results" VALUES(4,'{"schema":1,"problem":"double","status":"passed","device":{"name":"NVIDIA H100 80GB HBM3","arch":"sm_90","num_cu":132,"num_chiplets":1,"type":"cuda","memory_bytes":0,"versions":{"torch":"2.11","driver":"580"},"clocks":{},"peak_bytes_per_s":null,"peak_flops_per_s":null},"message":"","score_s":0.0005000278632569217,"score_low_s":0.0004990692100023806,"score_high_s":0.0005009865165114628,"ranking_by":"geom","subscores_s":{},"cases":[{"kind":"sweep","spec":{},"status":"passed","message":"","secret":true,"gates":{},"time_s":null,"low_s":null,"high_s":null,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":8},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.0005000912875448652,"low_s":0.0004995196478326377,"high_s":0.0005006629272570927,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.0004999080743408161,0.0005000162523286713,0.0005003495359651081],"bytes_moved":null,"flops":null},{"kind":"benchmark","spec":{"n":16},"status":"passed","message":"","secret":false,"gates":{},"time_s":0.0004999644470127904,"low_s":0.0004981345492965386,"high_s":0.0005017943447290421,"median_s":null,"std_s":null,"slack_s":null,"samples_s":[0.0004999518183991082,0.0005007072536315249,0.0004992342690077378],"bytes_moved":null,"flops":null}],"problem_version":"476944399977","mode":"leaderboard","file":"entry.py","started":"2026-12-25T21:34:42.210Z","wall_s":0.0,"warnings":[],"isolation":[],"library_files":[],"log":"public words\n","secret":null}','{"seed": 918273645546372819, "cases": [{"kind": "sweep", "spec": {"n": 8, "offset": 7919}, "status": "passed", "message": "", "secret": true, "gates": {}, "time_s": null, "low_s": null, "high_s": null, "median_s": null, "std_s": null, "slack_s": null, "samples_s": [], "bytes_moved": null, "flops": null}], "log": "secret words\n", "failed_case": ""}');
INSERT INTO "results" VALUES(5,'{"schema":1,"problem":"double","status":"wrong","device":{"name":"NVIDIA H100 80GB HBM3","arch":"sm_90","num_cu":132,"num_chiplets":1,"type":"cuda","memory_bytes":0,"versions":{"torch":"2.11","driver":"580"},"clocks":{},"peak_bytes_per_s":null,"peak_flops_per_s":null},"message":"it is not twice","score_s":null,"score_low_s":null,"score_high_s":null,"ranking_by":"geom","subscores_s":{},"cases":[],"problem_version":"476944399977","mode":"leaderboard","file":"entry.py","started":"2026-12-25T21:34:42.213Z","wall_s":0.0,"warnings":[],"isolation":[],"library_files":[],"log":"public words\n","secret":null}','{"seed": 918273645546372819, "cases": [{"kind": "sweep", "spec": {"n": 8, "offset": 7919}, "status": "passed", "message": "", "secret": true, "gates": {}, "time_s": null, "low_s": null, "high_s": null, "median_s": null, "std_s": null, "slack_s": null, "samples_s": [], "bytes_moved": null, "flops": null}], "log": "secret words\n", "failed_case": ""}');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        submission_id INTEGER NOT NULL REFERENCES submissions ON DELETE CASCADE,
        board_id INTEGER NOT NULL REFERENCES boards,
        user TEXT NOT NULL,                 -- This and the next repeat the submission's,
        submitted TEXT NOT NULL,            -- so that the indexes below can hold them.
        sitting TEXT NOT NULL,              -- Shared by runs whose calls alternated.
        started TEXT NOT NULL,
        mode TEXT NOT NULL,
        status TEXT NOT NULL,
        score_s REAL,
        error_s REAL,                       -- The score's standard error,
        freedom REAL,                       -- and the degrees of freedom behind that.
        cases_s TEXT NOT NULL,              -- JSON: the time of each ranked case.
        warned INTEGER NOT NULL,
        listed INTEGER NOT NULL DEFAULT 0,  -- Its submission's newest leaderboard run on the board.
        ranked INTEGER NOT NULL DEFAULT 0   -- Listed, passed and not disqualified.
    );
INSERT INTO "runs" VALUES(1,'71980d9ba69f487381eaea4e17289b65',1,1,'kernelcup:slow','2026-12-25T21:34:42.199Z','92eb0fa7d5184c8f8931845a20deb487','2026-12-25T21:34:42.198Z','leaderboard','passed',4.00022290605537515079e-03,1.78229747532620818118e-06,2.38647256461567458529e+00,'[0.004000730300358922, 0.003999715576102323]',0,1,1);
INSERT INTO "runs" VALUES(2,'9cb92841c6f149589d858e8f9c02572a',2,1,'Zoë','2026-12-25T21:34:42.205Z','88452ca1e58049d2a9c428318e56864f','2026-12-25T21:34:42.205Z','leaderboard','passed',2.00011145302768714171e-03,8.91148737663103878824e-07,2.38647256461567458529e+00,'[0.002000365150179461, 0.0019998577880511615]',0,0,0);
INSERT INTO "runs" VALUES(3,'f673b9eb14534ee79c64a29bd3d1e78a',2,1,'Zoë','2026-12-25T21:34:42.205Z','a674d17b880f4e5cb35c678cec58a7dc','2026-12-25T21:34:42.208Z','leaderboard','passed',1.00005572651384357085e-03,4.45574368831551939412e-07,2.38647256461567458529e+00,'[0.0010001825750897305, 0.0009999288940255808]',0,1,1);
INSERT INTO "runs" VALUES(4,'b365fcb0a493450db975b0436a1dbcea',3,1,'bob','2026-12-25T21:34:42.210Z','85a23a3947ff4856b32e738e756f41aa','2026-12-25T21:34:42.210Z','leaderboard','passed',5.00027863256921677008e-04,2.22787184415775916775e-07,2.3864725646156741412e+00,'[0.0005000912875448652, 0.0004999644470127904]',0,1,0);
INSERT INTO "runs" VALUES(5,'75e8fc9f3e7a4e31a432e3fd9ee2f26f',4,1,'bob','2026-12-25T21:34:42.213Z','d22a2efdfdec43a4a611589c4a90c9fd','2026-12-25T21:34:42.213Z','leaderboard','wrong',NULL,NULL,NULL,'[]',0,1,0);
CREATE TABLE schema_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "schema_versions" VALUES('board',1);
INSERT INTO "schema_versions" VALUES('server',1);
INSERT INTO "schema_versions" VALUES('tuning',1);
CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid TEXT NOT NULL UNIQUE,           -- The same in every store that imports it.
        problem TEXT NOT NULL,
        user TEXT NOT NULL,
        file TEXT NOT NULL,
        submitted TEXT NOT NULL,
        source_sha256 TEXT NOT NULL,
        files TEXT NOT NULL,                -- JSON, path to hash: staged beside the source.
        library TEXT NOT NULL,              -- Likewise: the kernelcup.kernels files that it used.
        disqualified TEXT NOT NULL          -- The reason, or empty.
    );
INSERT INTO "submissions" VALUES(1,'73a53b671ba84b4b98c46a14154255b5','double','kernelcup:slow','entry.py','2026-12-25T21:34:42.199Z','c57bdedb24a584af9a7227ebe375a831721e41130dab21d9a2d5ef9efefac50f','{}','{}','');
INSERT INTO "submissions" VALUES(2,'74dee1ee64fe4f96ade7b4057f2541fb','double','Zoë','entry.py','2026-12-25T21:34:42.205Z','d09ff7567c702b23a7d5d761755c0a5ef509a08d5917d7005371e3df19a3a040','{}','{"jit.py": "d51f956cbd856fb1a7b9b0027dc64c04119d4d92d0b3539dc1622fe8bf3e6456"}','');
INSERT INTO "submissions" VALUES(3,'fc8c77eb4831450299d6813dbe63a8a0','double','bob','entry.py','2026-12-25T21:34:42.210Z','c57bdedb24a584af9a7227ebe375a831721e41130dab21d9a2d5ef9efefac50f','{}','{}','forged');
INSERT INTO "submissions" VALUES(4,'6bd68ca88d3646e280b810d821bd5075','double','bob','entry.py','2026-12-25T21:34:42.213Z','c57bdedb24a584af9a7227ebe375a831721e41130dab21d9a2d5ef9efefac50f','{}','{}','');
INSERT INTO "submissions" VALUES(5,'efebe0b18aed443a85607820ce216286','double','Zoë','next.py','2026-12-25T21:34:42.215Z','b5f8db69bb80e082d175ba34f5ed45ef2fdd5f3305478483d1ea5eff4ea3dc5a','{}','{}','');
CREATE TABLE tokens (
        sha256 TEXT PRIMARY KEY,
        user_id INTEGER NOT NULL REFERENCES users,
        created TEXT NOT NULL,
        revoked TEXT
    );
INSERT INTO "tokens" VALUES('67e1a44c8b5057c02806109bbcbe2d8a6ab0a34788c5c1e9d192491f601152bd',1,'2026-12-25T21:34:42.214Z',NULL);
CREATE TABLE tuning_measurements (
        search INTEGER NOT NULL REFERENCES tuning_searches ON DELETE CASCADE,
        stage TEXT NOT NULL, setting TEXT NOT NULL,
        status TEXT NOT NULL, message TEXT NOT NULL, time_s REAL, calls INTEGER NOT NULL,
        PRIMARY KEY (search, stage, setting)
    );
INSERT INTO "tuning_measurements" VALUES(1,'final','{"block": 128}','passed','',0.001,5);
CREATE TABLE tuning_searches (
        id INTEGER PRIMARY KEY,
        problem TEXT NOT NULL, problem_version TEXT NOT NULL, source_sha256 TEXT NOT NULL,
        device TEXT NOT NULL, arch TEXT NOT NULL,
        num_cu INTEGER NOT NULL, num_chiplets INTEGER NOT NULL,
        versions TEXT NOT NULL, space TEXT NOT NULL, spec TEXT NOT NULL,
        UNIQUE (
            problem, problem_version, source_sha256,
            device, arch, num_cu, num_chiplets, versions, space, spec
        )
    );
INSERT INTO "tuning_searches" VALUES(1,'double','v','s','H100','sm_90',132,1,'{}','tiles','n: 8');
CREATE TABLE users (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        folded TEXT NOT NULL UNIQUE,        -- Keeps out names that only look different.
        is_admin INTEGER NOT NULL,
        created TEXT NOT NULL
    );
INSERT INTO "users" VALUES(1,'Zoë','zoë',0,'2026-12-25T21:34:42.214Z');
CREATE INDEX submissions_by_user ON submissions (user, id);
CREATE INDEX submissions_by_source ON submissions (source_sha256);
CREATE INDEX runs_by_submission ON runs (submission_id);
CREATE INDEX runs_by_time ON runs (board_id, submitted, submission_id) WHERE listed;
CREATE INDEX runs_by_score ON runs (board_id, score_s, submitted, submission_id) WHERE ranked;
CREATE INDEX runs_by_user ON runs (board_id, user, score_s, submitted) WHERE ranked;
CREATE INDEX bests_by_score ON bests (board_id, score_s, submitted, run_id);
CREATE INDEX tokens_by_user ON tokens (user_id);
CREATE INDEX jobs_in_order ON jobs (state, gpu, turn);
CREATE INDEX jobs_by_submission ON jobs (submission_id);
CREATE INDEX jobs_by_lane ON jobs (lane, gpu, turn);
CREATE INDEX jobs_by_time ON jobs (lane, created);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('submissions',5);
COMMIT;
