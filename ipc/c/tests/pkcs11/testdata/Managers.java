import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.Signature;
import java.util.Collections;
import java.util.TreeSet;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.X509KeyManager;

/** Reads the whole key store as a TLS server does, and signs with the key that it would choose for RSA. */
public class Managers {
    public static void main(String[] args) throws Exception {
        KeyStore store = KeyStore.getInstance("PKCS11");
        store.load(null, "none".toCharArray());
        KeyManagerFactory factory = KeyManagerFactory.getInstance("SunX509");
        factory.init(store, null);
        X509KeyManager manager = (X509KeyManager) factory.getKeyManagers()[0];
        String alias = manager.chooseServerAlias("RSA", null, null);
        PrivateKey key = manager.getPrivateKey(alias);

        Signature signer = Signature.getInstance("SHA256withRSA");
        signer.initSign(key);
        Signature verifier = Signature.getInstance("SHA256withRSA", "SunRsaSign");
        verifier.initVerify(manager.getCertificateChain(alias)[0]);
        System.out.println(new TreeSet<>(Collections.list(store.aliases())) + " " + verifier.verify(signer.sign()));
    }
}
