import java.math.BigInteger;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.security.*;
import java.security.spec.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import javax.crypto.*;
import javax.crypto.spec.*;
import javax.net.ssl.*;

/** With the module as the first provider, does what Java programs do and compares with the JDK's own providers. */
public class First {
    static final Provider OURS = Security.getProviders()[0];
    static final byte[] DATA = new byte[700_000];
    static KeyStore store;

    static void check(boolean ok, String what) {
        if (!ok) throw new AssertionError(what);
    }

    static void same(byte[] got, byte[] want, String what) {
        check(Arrays.equals(got, want), what);
    }

    static byte[] data(int length) {
        return Arrays.copyOf(DATA, length);
    }

    static Void copyDigest(String name, int length) throws Exception {
        MessageDigest ours = MessageDigest.getInstance(name), theirs = MessageDigest.getInstance(name, "SUN");
        check(ours.getProvider() == OURS, name + " is not ours");
        ours.update(DATA, 0, length);
        theirs.update(DATA, 0, length);
        MessageDigest copy = (MessageDigest) ours.clone();
        same(ours.digest(), ((MessageDigest) theirs.clone()).digest(), name + " of " + length);
        same(copy.digest(data(200)), theirs.digest(data(200)), "a copy of " + name + " of " + length);
        return null;
    }

    static void digests() throws Exception {
        List<Callable<Void>> copies = new ArrayList<>();
        for (String name : List.of("SHA-1", "SHA-256", "SHA-384"))
            IntStream.of(0, 5, 5000, DATA.length).forEach(length -> copies.add(() -> copyDigest(name, length)));
        ExecutorService threads = Executors.newFixedThreadPool(6);
        for (Future<Void> done : threads.invokeAll(copies)) done.get();
        threads.shutdown();

        Mac ours = Mac.getInstance("HmacSHA256"), theirs = Mac.getInstance("HmacSHA256", "SunJCE");
        for (int length : new int[] {1, 32, 200}) {
            ours.init(new SecretKeySpec(data(length), "HmacSHA256"));
            theirs.init(new SecretKeySpec(data(length), "HmacSHA256"));
            ours.update(data(9));
            ours.reset();
            same(ours.doFinal(data(length - 1)), theirs.doFinal(data(length - 1)), "HMAC");
        }
        check(ours.getProvider() == OURS, "HMAC is not ours");
    }

    static void ciphers() throws Exception {
        SecretKey key = KeyGenerator.getInstance("AES").generateKey();
        for (String mode : List.of("ECB/NoPadding", "ECB/PKCS5Padding", "CBC/PKCS5Padding", "CTR/NoPadding", "GCM/NoPadding")) {
            for (int length : new int[] {0, 16, 70_000}) {
                AlgorithmParameterSpec iv = mode.startsWith("ECB") ? null
                    : mode.startsWith("GCM") ? new GCMParameterSpec(128, data(12)) : new IvParameterSpec(data(16));
                Cipher ours = Cipher.getInstance("AES/" + mode), theirs = Cipher.getInstance("AES/" + mode, "SunJCE");
                ours.init(Cipher.ENCRYPT_MODE, key, iv);
                theirs.init(Cipher.ENCRYPT_MODE, key, iv);
                byte[] sealed = theirs.doFinal(data(length));
                same(ours.doFinal(data(length)), sealed, mode + " of " + length);
                ours.init(Cipher.DECRYPT_MODE, key, iv);
                ours.update(data(5)); // abandoned
                ours.init(Cipher.DECRYPT_MODE, key, iv);
                same(ours.doFinal(sealed), data(length), mode + " of " + length + ", back");
                check(ours.getProvider() == OURS, mode + " is not ours");
            }
        }
    }

    static void wrapping() throws Exception {
        SecretKey key = new SecretKeySpec(data(32), "AES");
        Cipher rsa = Cipher.getInstance("RSA/ECB/PKCS1Padding");
        rsa.init(Cipher.WRAP_MODE, store.getCertificate("www").getPublicKey());
        byte[] wrapped = rsa.wrap(key);
        check(rsa.getProvider() == OURS, "RSA is not ours");
        rsa.init(Cipher.UNWRAP_MODE, store.getKey("www", null));
        same(rsa.unwrap(wrapped, "AES", Cipher.SECRET_KEY).getEncoded(), data(32), "RSA wrapping");

        // These are left to the JDK, and must still work.
        for (String name : List.of("AESWrap", "AES/ECB/PKCS5Padding")) {
            Cipher aes = Cipher.getInstance(name);
            aes.init(Cipher.WRAP_MODE, key);
            wrapped = aes.wrap(key);
            aes.init(Cipher.UNWRAP_MODE, key);
            same(aes.unwrap(wrapped, "AES", Cipher.SECRET_KEY).getEncoded(), data(32), name);
        }
    }

    static void signature(String name, AlgorithmParameterSpec parameters, PrivateKey secret, PublicKey open) throws Exception {
        Signature ours = Signature.getInstance(name), theirs = Signature.getInstance(name, name.contains("RSA") ? "SunRsaSign" : "SunEC");
        ours.initSign(secret);
        theirs.initVerify(open);
        if (parameters != null) {
            ours.setParameter(parameters);
            theirs.setParameter(parameters);
        }
        ours.update(DATA);
        theirs.update(DATA);
        byte[] signed = ours.sign();
        check(theirs.verify(signed), name);
        ours.initVerify(open);
        ours.update(data(3)); // abandoned
        ours.initVerify(open);
        ours.update(DATA);
        check(ours.verify(signed), name + " does not verify");
        ours.update(data(3));
        check(!ours.verify(signed), name + " verifies another message");
        if (name.contains("RSA")) {
            Arrays.fill(signed, (byte) 0xff);
            ours.update(data(3));
            check(!ours.verify(signed), name + " verifies a number above the modulus");
        }
    }

    static void signatures() throws Exception {
        PSSParameterSpec pss = new PSSParameterSpec("SHA-256", "MGF1", MGF1ParameterSpec.SHA256, 32, 1);
        PrivateKey www = (PrivateKey) store.getKey("www", null);
        signature("SHA256withRSA", null, www, store.getCertificate("www").getPublicKey());
        signature("RSASSA-PSS", pss, www, store.getCertificate("www").getPublicKey());
        signature("SHA384withECDSA", null, (PrivateKey) store.getKey("ec", null), store.getCertificate("ec").getPublicKey());

        // The program's own keys.
        for (AlgorithmParameterSpec kind : List.of(new RSAKeyGenParameterSpec(1024, BigInteger.valueOf(3)),
                new RSAKeyGenParameterSpec(1024, BigInteger.ONE.shiftLeft(40).add(BigInteger.valueOf(15))),
                new RSAKeyGenParameterSpec(512, RSAKeyGenParameterSpec.F4), new ECGenParameterSpec("secp256r1"))) {
            boolean isRSA = kind instanceof RSAKeyGenParameterSpec;
            KeyPairGenerator generator = KeyPairGenerator.getInstance(isRSA ? "RSA" : "EC");
            generator.initialize(kind);
            KeyPair pair = generator.generateKeyPair();
            KeyFactory factory = KeyFactory.getInstance(generator.getAlgorithm());
            signature(isRSA ? "SHA256withRSA" : "SHA256withECDSA", null,
                factory.generatePrivate(new PKCS8EncodedKeySpec(pair.getPrivate().getEncoded())),
                factory.generatePublic(new X509EncodedKeySpec(pair.getPublic().getEncoded())));
        }
    }

    /** Both ends are ours, and each shows a certificate. */
    static void connect(SSLContext context, String protocol, String suite) throws Exception {
        try (ServerSocket listener = context.getServerSocketFactory().createServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            ((SSLServerSocket) listener).setNeedClientAuth(true);
            FutureTask<Void> server = new FutureTask<>(() -> {
                try (Socket peer = listener.accept()) {
                    peer.getOutputStream().write(peer.getInputStream().readNBytes(40_000));
                }
                return null;
            });
            new Thread(server).start();
            try (SSLSocket client = (SSLSocket) context.getSocketFactory().createSocket(listener.getInetAddress(), listener.getLocalPort())) {
                client.setEnabledProtocols(new String[] {protocol});
                client.setEnabledCipherSuites(new String[] {suite});
                client.getOutputStream().write(data(40_000));
                same(client.getInputStream().readNBytes(40_000), data(40_000), suite);
            } finally {
                server.get();
            }
        }
    }

    /** The argument is the port of a server in Go that echoes. */
    static void tls(int port) throws Exception {
        KeyManagerFactory keys = KeyManagerFactory.getInstance("SunX509");
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        keys.init(store, null);
        trust.init(store);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        connect(context, "TLSv1.2", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA384");
        for (String suite : List.of("TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
                "TLS_RSA_WITH_AES_128_CBC_SHA")) {
            String protocol = suite.contains("WITH") ? "TLSv1.2" : "TLSv1.3";
            connect(context, protocol, suite);
            try (SSLSocket client = (SSLSocket) context.getSocketFactory().createSocket(InetAddress.getLoopbackAddress(), port)) {
                client.setEnabledProtocols(new String[] {protocol});
                client.setEnabledCipherSuites(new String[] {suite});
                client.getOutputStream().write(data(1000));
                same(client.getInputStream().readNBytes(1000), data(1000), suite + " with Go");
            }
        }
    }

    public static void main(String[] arguments) {
        try {
            Security.setProperty("jdk.tls.disabledAlgorithms", ""); // newer JDKs turn RSA key exchange off
            check(OURS.getName().equals("SunPKCS11-p11accel"), "the first provider is " + OURS);
            new Random(1).nextBytes(DATA);
            store = KeyStore.getInstance("PKCS11");
            store.load(null, "none".toCharArray());
            digests();
            ciphers();
            wrapping();
            signatures();
            tls(Integer.parseInt(arguments[0]));
            System.out.println("all agree");
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
